# A simulated customer talks to a support agent that has tools. The reward comes from what the
# agent did, as its tool log shows, and not from what it said.
#   baton run -c examples/support/baton.yaml -w examples/support/support.yaml \
#     -i examples/support/cases.jsonl -o rollouts.jsonl
name: support
steps:
  call:
    dialogue:
      speakers:
        customer:
          system: >-
            You are a customer who wants a refund for order {{ input.order.number }},
            because {{ input.complaint }}. Write short messages.
          note: Have you been given a final decision? Answer yes or no.
        agent:
          system: >-
            You work in support. Look an order up before you decide. Refund what was paid if it
            arrived at most 30 days ago, and otherwise decline politely.
          tools: shop.*
      opening: "Hello, I would like a refund for order {{ input.order.number }}."
      until: (notes.customer | default('') | lower).startswith('yes')
      max_turns: 9
  reward:
    code: |
      order = input["order"]
      calls = [call for call in trail["call"]["tool_calls"] if not call["error"]]
      refunds = [call["args"]["amount"] for call in calls if call["name"] == "shop.refund"]
      looked_first = bool(calls) and calls[0]["name"] == "shop.order"
      output = float(looked_first and refunds == ([order["paid"]] if order["days_ago"] <= 30 else []))
    checks:
      - expr: output == 1
    on_fail: accept  # A poor rollout is kept, with `verified` false.
output:
  reward: "{{ steps.reward }}"
