import json

import pytest

from bench import eval as evaluation
from tests.planner.drafts import draft, planning, step
from tests.support.model_server import Reply


def solver(*programs):
    """A model that is wrong without a program, and gives the workflow those in turn."""
    left = list(programs)

    def solve(body):
        if body.get("tool_choice") == "required":
            return Reply(tool_calls=[("python", {"code": "print(2.4 * 5)"})])
        if body["messages"][0]["content"] == evaluation.VOTED["steps"]["programs"]["system"]:
            return f"```python\n{left.pop()}\n```"
        return "For 5 it is $12." if body.get("tools") else "It is 13."

    return planning(draft(step("sum", "compute")), then=solve)


async def test_the_evaluation_scores_each_way_and_resumes(start_stack, tmp_path, capsys):
    stack = await start_stack(solver("print(7)", "print('5 cost', 12.0)", "print(12)"))
    file, results = tmp_path / "problems.jsonl", tmp_path / "results.jsonl"
    file.write_text(json.dumps({"question": "What do 5 cost?", "answer": "So\n#### 12"}))
    for _ in range(2):
        await evaluation.run_problems(stack.client, evaluation.read_problems(file), results, 3)
    evaluation.report(evaluation.read_results(results))
    table = capsys.readouterr().out
    assert "| plain call | 0 of 1 | - | - | 0 |" in table
    assert "| workflow | 1 of 1 | 1 of 1 | - | 0 |" in table
    assert "| bare goal | 1 of 1 | 1 of 1 | 1 of 1 | 1 |" in table


@pytest.mark.parametrize("bad", ["print(-3)", "print(2.5)", "print(cost)"])
async def test_bad_programs_do_not_vote_and_a_lone_answer_is_unverified(start_stack, bad):
    stack = await start_stack(solver(bad, "print(12)", bad))
    work = evaluation.WAYS["workflow"]
    result = await evaluation.attempt(stack.client, "workflow", "What do 5 cost?", 12, **work)
    assert result.is_right
    assert not result.verified
