"""What tasks and batches make of their tools' crashes, arguments, pictures and model calls."""

import json

import pytest

from baton.core import limits
from baton.engine import spending
from baton.engine.effects import Append, Read, ReadLayout, Record
from baton.engine.placement import Layout
from baton.engine.spending import Spending
from baton.mesh.v1.baton_pb2 import Hop, Node, State
from baton.v1.chat_pb2 import Usage
from tests.gateway.calling import http
from tests.support.folder import user_folder
from tests.support.model_server import Fault, Reply, last_text, text_of
from tests.support.waiting import until
from tests.tools.mcp.test_mcp import LEDGER

SHOP = """
import ctypes, decimal, os, pathlib, time, baton

BOOK = pathlib.Path(__file__).with_name("book")

def enter(line):
    with BOOK.open("a") as book:
        print(line, file=book)

@baton.tool
def pay(amount: float, how: str = ""):
    enter(amount)
    time.sleep(0.1)
    if how == "interrupt":
        raise KeyboardInterrupt
    exec(how)
    return amount

@baton.tool
def exact(amount: decimal.Decimal):
    return repr(amount)

@baton.tool
def consult(context: baton.ToolContext, params: dict | None = None, wait: bool = False):
    reply = context.generate("Advise", params=params)
    enter("advised")
    while wait and not BOOK.with_name("release").exists():
        time.sleep(0.01)
    return reply
"""


def book(folder):
    return (folder / "book").read_text().split() if (folder / "book").exists() else []


async def shop(start_stack, folder, script, **settings):
    (folder / "shop.py").write_text(SHOP)
    return await start_stack(script, tools={"python": ["shop"]}, **settings)


def calling(arguments):
    """A model that calls the first tool, and then repeats the result."""

    def script(body):
        if body["messages"][-1]["role"] == "tool":
            return last_text(body)
        return Reply(tool_calls=[(body["tools"][0]["function"]["name"], arguments(body))])

    return script


async def test_a_batch_loses_only_the_rows_whose_tool_went_wrong(tmp_path):
    hows = ["os._exit(0)", "ctypes.string_at(0)", "interrupt", "os.chdir('/')", *[""] * 17]
    rows = "".join(f"{number},5;{how}\n" for number, how in enumerate(hows)) + "1,250;\n"
    args = {"amount": "{{ input.amount }}", "how": "{{ input.how }}"}
    async with user_folder(tmp_path) as folder:
        for name, text in {
            "shop.py": SHOP,
            "rows.csv": "amount;how\n" + rows,
            "baton.yaml": json.dumps({"tools": {"python": ["shop"]}}),
            "pay.yaml": json.dumps({"steps": {"pay": {"tool": "shop.pay", "args": args}}}),
        }.items():
            (tmp_path / name).write_text(text)
        process = await folder.start("run", "-w", "pay.yaml", "-i", "rows.csv", "-o", "out.jsonl")
        await process.communicate()
    results = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert process.returncode == 1
    assert [row["error"]["code"] for row in results[:3]] == ["crashed", "crashed", "tool_failed"]
    assert [row["output"] for row in results[3:]] == [n + 0.5 for n in range(3, 21)] + [1.25]
    assert len(book(tmp_path)) == len(results)


async def test_neither_attempts_nor_a_model_repeat_a_call_that_crashed(start_stack, tmp_path):
    args = {"amount": 1, "how": "os._exit(1)"}
    stack = await shop(start_stack, tmp_path, calling(lambda _: args))
    for step in ({"tool": "shop.pay", "args": args}, {"prompt": "Pay", "tools": ["shop.pay"]}):
        task = await stack.run({"pay": {**step, "attempts": 3}})
        assert task.error.code == "crashed"
        assert "may have taken effect" in task.error.message
    assert (len(book(tmp_path)), len(stack.model.requests)) == (2, 1)


async def test_the_policy_the_approver_and_the_tool_see_one_value(start_stack, tmp_path):
    policy = [{"tool": "shop.*", "when": "args.amount > 1000", "decision": "ask"}]
    script = calling(lambda body: f'{{"amount": {last_text(body)}}}')
    stack = await shop(start_stack, tmp_path, script, policy=policy)
    for step, shown, output in (
        ({"tool": "shop.pay", "args": {"amount": "1,250.75"}}, 1250.75, 1250.75),
        (
            {"prompt": "12345678901234567.890", "tools": ["shop.exact"]},
            "12345678901234567.890",
            "Decimal('12345678901234567.890')",
        ),
    ):
        task_id = await stack.submit({"pay": step})
        [question] = await stack.questions()
        assert question.arguments == {"amount": shown}
        await stack.client.approve(question.question_id)
        assert (await stack.client.wait(task_id)).output == output
    wrong = await stack.run({"pay": {"tool": "shop.pay", "args": {"amount": 5000, "how": 1}}})
    assert "wrong arguments for shop.pay: how" in wrong.error.message


async def test_a_long_number_over_http_is_never_taken_for_a_shorter_one(start_stack, tmp_path):
    stack = await shop(start_stack, tmp_path, str)
    work = {"workflow": {"steps": {"a": {"tool": "shop.exact", "args": {"amount": "{{ input }}"}}}}}
    async with http(stack) as session:

        async def post(path, body, number):
            content = json.dumps(body).replace('"NUMBER"', number)
            headers = {"content-type": "application/json"}
            return (await session.post(path, content=content, headers=headers)).json()

        for number, expected in (
            ("9007199254740993.0", "Decimal('9007199254740993')"),
            ("2.500000000000000000", "Decimal('2.5')"),
            ("1.000000000000000001", "Give it as text"),
        ):
            started = await post("/v1/tasks", {"work": work, "input": "NUMBER"}, number)
            task = await stack.client.wait(started["task_id"])
            assert expected in (task.output or task.error.message)
        opened = await post("/v1/batches", {"work": work}, "")
        batch_id = opened["batch"]["batch_id"]
        rows = {"upload_id": opened["upload_id"], "rows": [{"input": "NUMBER"}], "last": True}
        await post(f"/v1/batches/{batch_id}/rows", rows, number)
    [row] = [row async for row in stack.client.results(batch_id)]
    assert expected in row["error"]["message"]


async def test_generate_never_gives_nothing_for_a_tool_call(start_stack, tmp_path):
    stack = await shop(start_stack, tmp_path, lambda _: Reply(tool_calls=[("look", {"q": 1})]))
    stray = await stack.run({"a": {"tool": "shop.consult"}})
    assert "called a tool, but none is on offer" in stray.error.message
    assert stray.usage.model_calls == len(stack.model.requests)

    params = {"tools": [{"type": "function", "function": {"name": "look"}}]}
    invited = await stack.run({"a": {"tool": "shop.consult", "args": {"params": params}}})
    [call] = invited.output["tool_calls"]
    assert call["function"] == {"name": "look", "arguments": '{"q":1}'}


async def test_a_tools_model_calls_count_however_its_call_ends(start_stack, tmp_path):
    stack = await shop(start_stack, tmp_path, lambda _: "Wait", nats={"ack_wait_s": 1.5})
    step = {"tool": "shop.consult", "args": {"wait": True}}

    async def counted(task_id):
        task = await stack.client.wait(task_id)
        assert len(await stack.events(task_id, "model_called")) == task.usage.model_calls
        return task.state, task.usage.model_calls

    cancelled = await stack.submit({"a": step})
    await until(lambda: len(book(tmp_path)) == 1)
    await stack.client.cancel(cancelled)
    assert await counted(cancelled) == ("cancelled", 1)

    repeated = await stack.submit({"a": step})
    await until(lambda: len(book(tmp_path)) == 2)
    await stack.stop()
    (tmp_path / "release").touch()
    await stack.start()
    [question] = await stack.questions()
    await stack.client.approve(question.question_id)
    assert await counted(repeated) == ("succeeded", 2)
    assert len(stack.model.requests) == 3


def test_spending_is_committed_once_although_a_confirmation_is_lost():
    state = State(nodes={1: Node()}, pending=[Hop(id=b"hop", node=1)])
    record = Record(state, 1)
    procedure = spending.commit(state.header, b"hop", Spending("t", Usage(model_calls=1), [], 0))
    effect = next(procedure)
    with pytest.raises(StopIteration):  # noqa: PT012
        for _ in range(20):
            if isinstance(effect, Append):
                record = Record(effect.entry.state, record.revision + 1)
            effect = procedure.send({Read: record, ReadLayout: Layout()}.get(type(effect)))
    assert record.state.usage.model_calls == 1


async def test_a_call_that_waits_for_a_worker_is_in_no_doubt(start_stack, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TOOL_WORKERS", 2)
    stack = await shop(start_stack, tmp_path, None, nats={"ack_wait_s": 1.5})
    how = "while not BOOK.with_name('release').exists(): time.sleep(0.01)"
    step = {"tool": "shop.pay", "args": {"amount": 1, "how": how}}
    task_ids = [await stack.submit({"pay": step}) for _ in range(5)]
    await until(lambda: len(book(tmp_path)) == 2)
    await stack.stop()
    (tmp_path / "release").touch()
    await stack.start()
    doubted = {question.task_id for question in await stack.questions(2)}
    for task_id in set(task_ids) - doubted:
        assert (await stack.client.wait(task_id, timeout=30)).output == 1
    assert len(book(tmp_path)) == 5


async def test_the_pictures_of_an_mcp_tool_are_kept_and_shown(start_stack):
    picture = "data:image/png;base64,cGljdHVyZQ=="

    def script(body):
        if len(body["messages"]) == 1:
            return Reply(tool_calls=[(body["tools"][0]["function"]["name"], {})] * 2)
        if body["model"] == "blind" and picture in json.dumps(body):
            return Fault(400, "image input is not supported")
        return f"{json.dumps(body).count(picture)} {text_of(body['messages'][2])}"

    tools = {"mcp": {"s": {"command": LEDGER}}}
    stack = await start_stack(script, model_names=["blind"], tools=tools)
    look = {"prompt": "Look", "tools": ["s.chart"]}
    steps = {"step": {"tool": "s.chart"}, "seeing": look, "blind": {**look, "model": "blind"}}

    task = await stack.run(steps, output=["{{ steps }}", "{{ trail.blind.tool_calls[0].result }}"])

    outputs, logged = task.output
    sound = "data:audio/wav;base64,c291bmQ="
    assert outputs["step"] == logged == {"content": "Sales", "images": [picture], "files": [sound]}
    assert outputs["seeing"].startswith("2 Sales\n[A picture, shown below.]")
    assert outputs["blind"].startswith("0 Sales\n[A picture, which cannot be shown.]")
