# Write a function, and repair it until it passes its tests. Each failure's traceback goes back
# to the model. The code runs only in the sandbox.
#   baton run -w examples/repair.yaml -i examples/functions.jsonl
name: repair
steps:
  write:
    prompt: |
      {{ input.request }}
      It must pass:
      {{ input.tests }}
      Answer with the function alone, in a ```python block.
    extract: (?s)```(?:python)?\n(.*?)```
    checks:
      - python: |
          exec(output)
          exec(input["tests"])
    attempts: 4
