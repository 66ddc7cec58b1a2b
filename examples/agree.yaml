# Two agents reason together until they give the same answer.
#   baton run -w examples/agree.yaml -i examples/problems.jsonl
name: agree
steps:
  talk:
    dialogue:
      speakers:
        solver:
          system: You solve problems with a colleague, step by step. Change your mind only for a reason.
          note: What do you now think the answer is? Give the number and nothing else.
        sceptic:
          system: You check a colleague's reasoning. Work the problem yourself, and point out any mistake.
          note: What do you now think the answer is? Give the number and nothing else.
      opening: "Let us solve this together. {{ input.question }}"
      until: notes.solver and notes.solver == notes.sceptic
      max_turns: 8
    checks:
      - expr: output.ended == 'until'
    attempts: 2
output:
  answer: "{{ steps.talk.notes.solver }}"
  conversation: "{{ steps.talk.messages }}"
