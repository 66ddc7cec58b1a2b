tools:
  python: [shop]
policy:
  - {tool: shop.refund, when: "args.amount > 100", decision: deny}
