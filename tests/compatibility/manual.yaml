# The workflows and configurations that the manual of 0.1.0 showed. Never edited.
---
# triage.yaml
steps:
  facts:
    prompt: "Name the product and the sentiment of this review: {{ input.text }}"
    schema:
      type: object
      required: [product, sentiment]
      properties: {product: {type: string}, sentiment: {enum: [positive, negative, mixed]}}
    checks:
      - expr: output.product | lower in input.text | lower
  reply:
    when: steps.facts.sentiment == 'negative'
    prompt: "Write a two-line apology about the {{ steps.facts.product }}."
    checks:
      - judge: It apologises and promises no refund.
output: {product: "{{ steps.facts.product }}", reply: "{{ steps.reply }}"}
---
models:
  default: {backend: openai, url: "http://127.0.0.1:8000/v1", model: qwen3}
---
nats: {url: "nats://127.0.0.1:4222"}
database: {url: "postgresql://baton@db/baton", retention_days: 30}
models:
  default: {backend: openai, url: "http://127.0.0.1:8000/v1", model: qwen3, api_key_env: MY_KEY}
tools:
  python: [shop]
policy:
  - {tool: shop.refund, when: "args.amount > 100", decision: ask}
---
memory:
  max_notes: 1000000   # in a namespace; more are refused
  max_learned: 10000   # plans, and again lessons, in a namespace; more evict the least useful
  rerank: true
  reranker: cross-encoder/ms-marco-MiniLM-L6-v2   # a BERT cross-encoder: a hub name or a folder
embedding:
  model: Xenova/all-MiniLM-L6-v2                  # a mean-pooled ONNX model: a hub name or a folder
---
models:
  default:
    backend: openai
    url: [http://gpu-1:8000/v1, http://gpu-2:8000/v1]
    model: qwen3
  large:
    backend: openai
    url: https://api.example.com/v1
    model: large-1
    api_key_env: EXAMPLE_API_KEY
    requests_per_minute: 500
    price_per_million_tokens: {input: 0.5, output: 2}
---
tracing:
  url: http://collector:4318   # OTLP over HTTP. Absent: nothing is traced or sent
  sample: 0.1                  # the share of tasks; 1 by default
  content: false               # true adds prompts, answers, tools' arguments and error messages
---
models:
  default: {backend: openai, url: "http://127.0.0.1:8000/v1", model: small}
  planner: {backend: openai, url: "http://127.0.0.1:8001/v1", model: large, planning: full}
---
gateway:
  limits: {requests_per_s: 200, max_backlog: 100000}   # absent: no limit
  tenants:
    acme: {max_backlog: 2000000}
---
gateway:
  tls: {cert_file: tls.crt, key_file: tls.key}
nats:
  url: tls://nats.example:4222
  user: baton                    # with BATON_NATS__PASSWORD; or token; or credentials_file
  tls: {ca_file: ca.crt}         # and cert_file and key_file, if the server asks for them
database:
  url: postgresql://baton@db.example/baton?sslmode=verify-full
---
tools:
  python: [shop]                                # makes shop.refund
  mcp:
    time: {command: [mcp-server-time]}          # makes time.convert_time, ...
policy:
  - {tool: shop.refund, when: "args.amount > 100", decision: ask, timeout: 2d}
---
tools:
  mcp:
    git:
      command: [mcp-server-git, --repository, .]
      read_only: [git_status, git_log, "git_diff*"]
    crm:
      url: https://crm.example.com/mcp
      headers: {Authorization: "Bearer ${CRM_TOKEN}"}
      trust_annotations: true
---
tools:
  python: [shop, vision]
  pools:
    gpu: ["vision.*"]
    payments: [shop.refund]
---
models:
  default:
    backend: triton
    url: 127.0.0.1:8001
    model: vllm_model
    tokenizer: HuggingFaceTB/SmolLM2-1.7B-Instruct
embedding: {backend: triton, url: "127.0.0.1:8001", model: embedder}
---
name: tickets
steps:
  sort:
    prompt: "Which team should handle this ticket, and is it urgent? {{ input.text }}"
    schema:
      type: object
      required: [team, urgent]
      properties: {team: {enum: [billing, delivery, other]}, urgent: {type: boolean}}
  alert:
    when: steps.sort.urgent
    prompt: "Summarise for the {{ steps.sort.team }} team in one line: {{ input.text }}"
    checks:
      - expr: output | length < 200
output: {team: "{{ steps.sort.team }}", alert: "{{ steps.alert }}"}
---
steps:
  reply:
    prompt: "{{ input.question }}"
    model: [default, large]
    tools: shop.*
    checks:
      - regex: '(?i)order \d+'
      - expr: trail.reply.tool_calls | length > 0
      - python: assert len(output.split()) < 120, "use fewer than 120 words"
      - judge: {criteria: It promises nothing that the tools did not confirm., model: large}
---
steps:
  notes:
    each: input.text.split('\n\n') | batch(10)
    concurrency: 4
    prompt: "List the claims made here: {{ item | join(' ') }}"
    on_fail: skip
  summary:
    prompt: "Merge these lists: {{ steps.notes | select }}"
---
steps:
  call:
    dialogue:
      speakers:
        customer:
          system: "You want a refund for {{ input.order }}."
          note: Has your problem been solved? Answer yes or no.
        agent: {system: You work in support., model: large, tools: shop.*}
      opening: Hello, my order arrived broken.
      until: "'yes' in notes.customer | default('') | lower"
---
budget: {tokens: 50000, time: 5m}
steps:
  answer: {goal: "{{ input.question }}"}
