"""A task from submission to result, with every service, NATS and Triton real."""

import yaml

from tests.docs.pages import DOCS, blocks
from tests.inference.backends.triton.prompts import MOOD


async def test_a_checked_workflow_runs_on_triton(start_stack, triton, triton_model):
    """With the guide's configuration, but for the address and a smaller model's tokenizer."""
    written = blocks(DOCS / "guides/triton.md", "yaml")[0]
    settings = yaml.safe_load(written.replace("127.0.0.1:8001", triton.url))
    params = {"temperature": 0, "max_tokens": 60}
    settings["models"]["default"] |= {"tokenizer": triton_model["tokenizer"], "params": params}
    stack = await start_stack(**settings)
    steps = {
        "capital": {
            "prompt": "What is the capital of {{ input.country }}?",
            "checks": [{"regex": "Paris"}],
        },
        "mood": {
            "prompt": "What is the mood of this? {{ steps.capital }}",
            "schema": MOOD,
            "checks": [{"expr": "output.mood in ['happy', 'sad']"}],
        },
    }
    before = triton.metric("llm_generated_tokens_total", "vllm_model")

    task = await stack.run(steps, {"country": "France"})

    assert (task.state, task.verified) == ("succeeded", True), task.error
    assert task.output in ({"mood": "happy"}, {"mood": "sad"})
    assert task.usage.model_calls == 2
    generated = triton.metric("llm_generated_tokens_total", "vllm_model") - before
    assert task.usage.output_tokens == generated

    work = {"steps": {"say": {"value": "{{ input }}"}}, "distinct": {"meaning": 0.9}}
    batch_id = await stack.client.submit_batch(workflow=work, rows=["A cat.", "a cat", "Bonds"])
    rows = [row async for row in stack.client.results(batch_id)]
    assert [row["state"] for row in rows] == ["succeeded", "filtered", "succeeded"]
