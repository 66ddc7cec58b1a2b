# Refunds an order without waiting for it. docs/guides/own-code.md deploys this folder.
name: goodwill
steps:
  refund:
    tool: returns.refund
    args: {order: "{{ input.order }}", cents: "{{ input.cents }}"}
