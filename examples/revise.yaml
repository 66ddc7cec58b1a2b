# Draft, critique and revise, with a second model as the critic.
# It needs a model named `critic` in the configuration.
#   baton run -w examples/revise.yaml -i examples/documents.jsonl
name: revise
steps:
  draft:
    prompt: "Explain this to a ten-year-old, in one paragraph: {{ input.text }}"
  critique:
    model: critic
    prompt: |
      Source: {{ input.text }}
      Explanation for a ten-year-old: {{ steps.draft }}

      List what in the explanation is wrong, missing or too hard.
  final:
    prompt:
      - {role: user, content: "Explain this to a ten-year-old, in one paragraph: {{ input.text }}"}
      - {role: assistant, content: "{{ steps.draft }}"}
      - {role: user, content: "An editor says: {{ steps.critique }}\nWrite it again."}
    checks:
      # Each objection goes back to the writer, for up to three tries.
      - judge:
          model: critic
          criteria: "A ten-year-old could follow it, and it agrees with this: {{ input.text }}"
