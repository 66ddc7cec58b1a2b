# Every key is optional. `baton doctor` checks what you set here.

# With no `models`, a small local model is downloaded on first use. To use your own server:
# models:
#   default:
#     backend: openai  # vLLM, SGLang, Ollama, llama-server or a hosted API
#     url: http://127.0.0.1:8000/v1
#     model: qwen3
#     api_key_env: MY_KEY

# Functions marked @baton.tool in shop.py, beside this file, become the tools shop.NAME:
# tools:
#   python: [shop]
# policy:
#   - {tool: shop.refund, when: "args.amount > 100", decision: ask}
