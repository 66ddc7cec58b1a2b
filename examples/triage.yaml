# Sort product reviews, and draft an apology for each unhappy one.
#   baton run -w examples/triage.yaml -i examples/reviews.jsonl
name: triage
steps:
  facts:
    prompt: |
      Review: {{ input.text }}
      Which product is it about, in the review's own word, and is it positive, negative or mixed?
    params: {temperature: 0}
    schema:
      type: object
      required: [product, sentiment]
      properties:
        product: {type: string}
        sentiment: {enum: [positive, negative, mixed]}
    checks:
      - expr: output.product and output.product | lower in input.text | lower
  apology:
    when: steps.facts.sentiment == 'negative'
    prompt: Write one sentence that tells a customer we are sorry their {{ steps.facts.product }} let them down.
    params: {temperature: 0}
    checks:
      - regex: (?i)sorry|apolog
      - python: assert len(output.split()) <= 60, "use at most 60 words"
output:
  product: "{{ steps.facts.product }}"
  sentiment: "{{ steps.facts.sentiment }}"
  apology: "{{ steps.apology }}"
