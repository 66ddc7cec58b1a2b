import json

from bench import eval as evaluation
from tests.planner.drafts import draft, planning, step
from tests.support.model_server import Reply


def solve(body):
    """Right with a program, and wrong without."""
    if body.get("tool_choice") == "required":
        return Reply(tool_calls=[("python", {"code": "print(2.5 * 5)"})])
    return "For 5 it is $12.5." if body.get("tools") else "It is 13."


async def test_the_evaluation_scores_each_way_and_resumes(start_stack, tmp_path, capsys):
    stack = await start_stack(planning(draft(step("sum", "compute")), then=solve))
    file, results = tmp_path / "problems.jsonl", tmp_path / "results.jsonl"
    file.write_text(json.dumps({"question": "What do 5 cost?", "answer": "So\n#### 12.5"}))
    for _ in range(2):
        await evaluation.run_problems(stack.client, evaluation.read_problems(file), results, 3)
    evaluation.report(evaluation.read_results(results))
    table = capsys.readouterr().out
    assert "| plain call | 0 of 1 | - | - | 0 |" in table
    assert "| workflow | 1 of 1 | 1 of 1 | - | 0 |" in table
    assert "| bare goal | 1 of 1 | 1 of 1 | 1 of 1 | 1 |" in table
