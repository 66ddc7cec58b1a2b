# Map-reduce over a long document: note each part in parallel, then merge the notes.
#   baton run -w examples/summarise.yaml -i examples/documents.jsonl
name: summarise
steps:
  parts:
    code: |
      # Whole paragraphs, packed into parts that a model reads comfortably.
      most_chars = input.get("part_chars", 6000)
      output = []
      for paragraph in input["text"].split("\n\n"):
          if output and len(output[-1]) + len(paragraph) <= most_chars:
              output[-1] += "\n\n" + paragraph
          else:
              output.append(paragraph)
  notes:
    each: steps.parts
    concurrency: 16
    prompt: |
      {{ item }}

      List the main points of this passage, briefly.
  summary:
    prompt: |
      These are notes on the parts of one document, in order:
      {% for note in steps.notes %}
      Part {{ loop.index }}: {{ note }}
      {% endfor %}
      Summarise the document in at most 100 words.
    checks:
      - expr: output | wordcount <= 120
