"""Every example, on its own sample rows, with a model that plays its part."""

import json
from pathlib import Path

from ruamel.yaml import YAML

from baton.config.load import load_settings
from tests.steps.test_tool_loop import offered, results
from tests.support.model_server import Reply, last_text, text_of

EXAMPLES = Path(__file__).parents[2] / "examples"


async def run_rows(stack, workflow, rows, **more):
    inputs = map(json.loads, (EXAMPLES / rows).read_text().splitlines())
    return [
        await stack.client.run(workflow=EXAMPLES / workflow, input=row | more) for row in inputs
    ]


def whole_text(body):
    return "\n".join(map(text_of, body["messages"]))


async def test_triage_apologises_only_for_unhappy_reviews(start_stack):
    def script(body):
        text = last_text(body)
        product = next(word for word in ("kettle", "blender", "backpack") if word in text)
        if "we are sorry" in text:
            return f"Sorry about the {product}."
        return json.dumps(
            {"product": product, "sentiment": "negative" if "broke" in text else "positive"}
        )

    tasks = await run_rows(await start_stack(script), "triage.yaml", "reviews.jsonl")

    assert [task.output["apology"] for task in tasks] == [None, "Sorry about the blender.", None]
    assert all(task.verified for task in tasks)


async def test_two_agents_talk_until_they_agree(start_stack):
    def script(body):
        if "Give the number" not in last_text(body):
            return "I make it 42." if len(body["messages"]) > 3 else "I make it 41."
        return "42" if "42." in text_of(body["messages"][-2]) else "41"

    task = (await run_rows(await start_stack(script), "agree.yaml", "problems.jsonl"))[1]

    assert (task.output["answer"], len(task.output["conversation"]), task.verified) == (
        "42",
        4,
        True,
    )


async def test_questions_come_only_from_documents_that_pass_the_filters(start_stack):
    def script(body):
        if "Criteria:" in last_text(body):
            return json.dumps({"reason": "It does.", "pass": True})
        if "From 1 to 5" in last_text(body):
            return json.dumps({"score": 4})
        evidence = "mostly by the Moon" if "rejected" in last_text(body) else "made up"
        return json.dumps(
            {"question": "What causes tides?", "answer": "The Moon", "evidence": evidence}
        )

    good, junk = await run_rows(await start_stack(script), "questions.yaml", "documents.jsonl")

    assert (good.output["evidence"], good.verified) == ("mostly by the Moon", True)
    assert (junk.state, junk.filtered_by, junk.usage.model_calls) == ("filtered", "words", 0)


async def test_a_data_set_has_only_judged_messages_that_differ_in_meaning(start_stack):
    said = iter(["I want my money back.", "Nice weather.", "I want my money back, please."])

    def script(body):
        if body["messages"][0]["content"].startswith("You judge"):
            return json.dumps({"reason": "So it is.", "pass": "weather" not in whole_text(body)})
        return json.dumps({"message": next(said, "When will the sofa arrive?")})

    stack = await start_stack(script)
    for target in (1, 2):  # So that the first rows are written one at a time.
        batch_id = await stack.client.submit_batch(
            workflow=EXAMPLES / "intents.yaml", target=target
        )
        rows = [row async for row in stack.client.results(batch_id)]

    assert [(row["state"], row["duplicate_of"]) for row in rows[:4]] == [
        ("succeeded", None),
        ("failed", None),
        ("filtered", 0),
        ("succeeded", None),
    ]


async def test_a_support_agent_is_rewarded_for_what_it_did(start_stack):
    def refunds_everybody(body):
        if "tools" not in body:
            return "yes" if "final decision" in last_text(body) else "Thank you."
        number = 1042 if "1042" in whole_text(body) else 977
        if not results(body):
            return Reply(tool_calls=[(offered(body, "order"), {"number": number})])
        if len(results(body)) == 1:
            args = {"number": number, "amount": json.loads(results(body)[0])["paid"]}
            return Reply(tool_calls=[(offered(body, "refund"), args)])
        return "It is refunded."

    own = load_settings(EXAMPLES / "support/baton.yaml")
    stack = await start_stack(
        refunds_everybody, config_dir=own.config_dir, tools=own.tools, policy=own.policy
    )

    tasks = await run_rows(stack, "support/support.yaml", "support/cases.jsonl")

    assert [(task.output["reward"], task.verified) for task in tasks] == [(1, True), (0, False)]


async def test_a_draft_is_revised_until_the_critic_is_content_or_the_best_is_kept(start_stack):
    def script(body):
        text = last_text(body)
        if body["model"] == "default":
            return "simple" if "Less jargon" in text else "technical"
        mark = 4 if "technical" in text else 9 if "Tides are" in text else 2
        return json.dumps({"advice": "Less jargon.", "mark": mark})

    stack = await start_stack(script, model_names=["critic"])

    content, never = await run_rows(stack, "revise.yaml", "documents.jsonl")
    retold, _ = await run_rows(stack, "retell.yaml", "documents.jsonl")

    assert (content.output, content.usage.model_calls) == ({"text": "simple", "mark": 9}, 4)
    assert (never.output, never.usage.model_calls) == ({"text": "technical", "mark": 4}, 10)
    assert retold.output == "simple\n\ntechnical\n\ntechnical"


async def test_code_is_repaired_from_the_failure_of_its_tests(start_stack):
    def script(body):
        if "AssertionError: even length" in last_text(body):
            return "```python\nfrom statistics import median\n```"
        return "Here:\n```python\ndef median(n):\n    return sorted(n)[len(n) // 2]\n```"

    repaired, hopeless = await run_rows(await start_stack(script), "repair.yaml", "functions.jsonl")

    assert (repaired.output, repaired.verified) == ("from statistics import median\n", True)
    assert (hopeless.error.code, hopeless.usage.model_calls) == ("check_failed", 4)


async def test_a_long_document_is_summarised_from_notes_on_its_parts(start_stack):
    def script(body):
        text = last_text(body)
        if "main points" in text:
            return " ".join(text.split()[:2])
        return "; ".join(line for line in text.splitlines() if line.startswith("Part"))

    task, _ = await run_rows(
        await start_stack(script), "summarise.yaml", "documents.jsonl", part_chars=200
    )

    assert task.output == "Part 1: Tides are; Part 2: The Earth; Part 3: The Sun"


async def test_the_folder_that_is_ready_to_deploy_refunds_at_once_or_on_a_return(start_stack):
    """With the modules that its values.yaml names, among them returns.py."""
    folder, order = EXAMPLES / "deployment", {"order": 7, "cents": 1250}
    tools = YAML().load(folder / "values.yaml")["config"]["tools"]
    stack = await start_stack(tools={"python": list(tools["python"]), "path": [str(folder)]})

    at_once = await stack.client.run(workflow=folder / "goodwill.yaml", input=order)
    task_id = await stack.client.submit(workflow="returns:take_back", input=order)
    [question] = await stack.questions()
    await stack.client.answer(question.question_id, True)

    returned = await stack.client.wait(task_id)
    assert at_once.output == returned.output == "Refunded €12.50 on order 7."


def test_every_example_is_listed_and_run():
    workflows = {path.name for path in EXAMPLES.rglob("*.yaml")} - {"baton.yaml"}
    workflows |= {p.name for p in EXAMPLES.rglob("*.py") if "@baton.workflow" in p.read_text()}
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("*.py"))

    for text in (tests, (EXAMPLES / "README.md").read_text()):
        assert {name for name in workflows if name not in text} == set()
