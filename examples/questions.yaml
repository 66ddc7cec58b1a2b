# Make question-and-answer pairs from documents: filter, score, then write and check.
# Cheap steps go first, so that a document that is dropped costs little.
#   baton run -w examples/questions.yaml -i examples/documents.jsonl -o pairs.jsonl
name: questions
steps:
  words:
    code: output = len(input["text"].split())
    keep: output >= 25
  score:
    needs: words
    prompt: |
      {{ input.text }}

      From 1 to 5, how much does this text teach about the world?
    schema:
      type: object
      required: [score]
      properties: {score: {enum: [1, 2, 3, 4, 5]}}
    keep: output.score >= 3
  pair:
    needs: score
    prompt: |
      {{ input.text }}

      Write a question that this text answers, its answer, and the exact words that show it.
    schema:
      type: object
      required: [question, answer, evidence]
      properties: {question: {type: string}, answer: {type: string}, evidence: {type: string}}
    checks:
      - expr: output.evidence and output.evidence in input.text
      - judge: The question makes sense to somebody who has not seen the text.
