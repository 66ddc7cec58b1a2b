"""The `openai` back end: any server that speaks the chat completions protocol."""
