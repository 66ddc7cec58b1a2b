# One task runs for each row. `input` is the row, and `steps.NAME` is a step's output.
name: tickets
steps:
  sort:
    prompt: |
      A customer writes: {{ input.text }}
      Is this about billing, delivery or a fault?
    schema:
      type: object
      required: [topic]
      properties:
        topic: {enum: [billing, delivery, fault]}
  headline:
    prompt: |
      A customer writes: {{ input.text }}
      Say what their problem is, in under ten words.
    checks:
      - expr: output | wordcount <= 20
output:
  topic: "{{ steps.sort.topic }}"
  headline: "{{ steps.headline }}"
