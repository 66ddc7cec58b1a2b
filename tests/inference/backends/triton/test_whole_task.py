"""A task from submission to result, with every service, NATS and Triton real."""

from tests.inference.backends.triton.prompts import MOOD


async def test_a_checked_workflow_runs_on_triton(start_stack, triton, triton_model):
    stack = await start_stack(
        models={"default": triton_model | {"params": {"temperature": 0, "max_tokens": 60}}},
        embedding={"backend": "triton", "url": triton.url, "model": "embedder"},
    )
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
