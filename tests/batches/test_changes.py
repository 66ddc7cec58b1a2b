"""Results that a change has made stale are never given, and side effects never repeated unasked."""

import asyncio
import json

import pytest

import baton
from baton import BatonError
from baton.cli.display.progress import summary
from tests.batches.test_batches import numbered, outputs, results, say
from tests.support import tools
from tests.support.folder import user_folder
from tests.support.model_server import scripted_model
from tests.support.stack import scripted_settings

SHOP = """
import baton
from rates import RATE

@baton.tool(side_effects={acts})
def price(x: int) -> int:
    with open("book", "a") as book:
        print(x, file=book)
    return x * RATE
"""
IDLER = """
import baton

@baton.workflow
async def idle(ctx):
    return ctx.input == 1 or await ctx.ask("Go on?")
"""


async def test_results_follow_the_models_address_there_and_back(
    start_stack, database_url, rows_file
):
    stack = await start_stack(numbered(), database={"url": database_url})
    original = stack.settings

    async def move_to(settings):
        await stack.stop()
        stack.settings = settings
        await stack.start()

    first = await outputs(stack, rows_file("aab"))
    async with scripted_model(lambda _: "other") as other:
        await move_to(type(original)(**{**dict(original), "models": scripted_settings(other)}))
        assert await outputs(stack, rows_file("aab"), limit=2) == ["other"] * 2
        moved = stack.settings
        await move_to(original)
        assert sorted(await outputs(stack, rows_file("aab"))) == sorted(first)
        await move_to(moved)
        assert await outputs(stack, rows_file("bc"), keep_results=True) == [first[2], "other"]
        assert (stack.model.answered, other.answered) == (3, 3)


async def test_a_resumed_batch_names_what_has_changed(start_stack, rows_file):
    stack = await start_stack(numbered())
    work = {"workflow": say(), "rows": rows_file("abcdefgh")}
    batch_id = await stack.client.submit_batch(**work, batch_budget={"model_calls": 1})
    await results(stack, batch_id)
    await stack.stop()
    moved = scripted_settings(stack.model, url=f"{stack.model.url}?moved")
    stack.settings = type(stack.settings)(**{**dict(stack.settings), "models": moved})
    await stack.start()

    resumed = await stack.client.resume_batch(batch_id, batch_budget={})
    assert "the model default changed after some rows had run" in summary(resumed)
    await stack.client.submit_batch(**work, keep_results=True)
    assert (await stack.client.get_batch(batch_id)).changed == ()


async def test_edited_work_repeats_side_effects_only_when_asked(start_stack, rows_file, tmp_path):
    stack, book = await start_stack(numbered(), tools=tools.MODULE), str(tmp_path / "book")

    def paying(amount):
        step = {"tool": tools.name("pay"), "args": {"path": book, "amount": amount}}
        return {"workflow": {"steps": {"pay": step}}, "rows": rows_file("ab")}

    await results(stack, await stack.client.submit_batch(**paying(1)))
    with pytest.raises(BatonError, match=r"called tests\.support\.tools\.pay\. To run.*--fresh"):
        await stack.client.submit_batch(**paying(2))
    with pytest.raises(BatonError, match=r"\.pay\. A goal .* every tool.*--fresh"):
        await stack.client.submit_batch("Summarise {{ input }}", rows=rows_file("ab"))
    assert len(await outputs(stack, rows_file("ab"), say())) == 2
    await stack.stop()
    other_model = scripted_settings(stack.model, params={"seed": 1})
    stack.settings = type(stack.settings)(**{**dict(stack.settings), "models": other_model})
    await stack.start()
    await results(stack, await stack.client.submit_batch(**paying(1)))
    for options in ({"fresh": True}, {}):
        await results(stack, await stack.client.submit_batch(**paying(2), **options))
    assert [mark["amount"] for mark in tools.marks(book)] == [1, 1, 2, 2]


async def test_a_python_workflow_may_have_called_only_the_tools_loaded_while_it_ran(
    start_stack, tmp_path
):
    (tmp_path / "idler.py").write_text(IDLER)
    stack, book = await start_stack(tools={"python": ["idler"]}), str(tmp_path / "book")
    pay = {"tool": tools.name("pay"), "args": {"path": book, "amount": "{{ input }}"}}

    def submit(workflow, row):
        (rows := tmp_path / f"{row}.jsonl").write_text(json.dumps(row))
        return stack.client.submit_batch(workflow=workflow, rows=rows)

    idle, paying = {"steps": {"idle": {"function": "idler.idle"}}}, {"steps": {"pay": pay}}
    await results(stack, await submit(idle, 1))
    straddling = await submit(idle, 2)
    [question] = await stack.questions()
    await stack.stop()
    loaded = {"python": ["idler", tools.__name__]}
    stack.settings = type(stack.settings)(**{**dict(stack.settings), "tools": loaded})
    await stack.start()

    [paid] = await results(stack, await submit(paying, 1))
    assert paid["output"] == "paid 1"
    with pytest.raises(BatonError, match="may have called"):
        await submit(paying, 2)
    await stack.client.answer(question.question_id, "yes")
    await results(stack, straddling)
    with pytest.raises(BatonError, match="may have called"):
        await submit(paying, 2)
    assert [mark["amount"] for mark in tools.marks(book)] == [1]


async def test_rows_from_another_source_repeat_side_effects_only_when_asked(
    start_stack, database_url, tmp_path
):
    stack = await start_stack(tools=tools.MODULE, database={"url": database_url})
    book = str(tmp_path / "book")
    step = {"tool": tools.name("pay"), "args": {"path": book, "amount": "{{ input }}"}}

    def file(name, *amounts):
        (tmp_path / name).write_text("".join(f"{amount}\n" for amount in amounts))
        return tmp_path / name

    async def pay(rows, **options):
        work = {"workflow": {"steps": {"pay": step}}, "server": stack.running.grpc}
        return await asyncio.to_thread(baton.run, rows=rows, **work, **options)

    first, second = file("a.jsonl", 1, 2, 3), file("b.jsonl", 3, 4, 5)
    await pay(first)
    with pytest.raises(BatonError, match=r"has run rows of \S*a\.jsonl, .*--fresh"):
        await pay([second, first])
    with pytest.raises(BatonError, match=r"has run rows of \S*a\.jsonl, .*--fresh"):
        await pay(tmp_path / "*.jsonl")
    await pay(second)
    await pay([6, 7, 8])
    for rows in (file("moved.jsonl", 1, 2, 3), [9, 7, 8]):
        with pytest.raises(BatonError, match=r"on at least [23] of these rows.*--fresh"):
            await pay(rows)
    assert "running" not in [batch.state async for batch in stack.client.list_batches()]
    for options in ({"fresh": True}, {}):
        assert len(await pay([9, 7, 8], **options)) == 3
    assert sorted(mark["amount"] for mark in tools.marks(book)) == [*map(int, "123345677889")]


async def test_the_same_command_notices_an_edit_to_a_tools_code(tmp_path):
    (tmp_path / "flow.yaml").write_text("steps: {p: {tool: shop.price, args: {x: '{{ input }}'}}}")
    (tmp_path / "rows.jsonl").write_text("1\n2\n")

    async def run(rate, *flags, acts=False):
        (tmp_path / "shop.py").write_text(SHOP.format(acts=acts))
        (tmp_path / "rates.py").write_text(f"RATE = {rate}")
        status, out, err = await folder.run("run", "-w", "flow.yaml", "-i", "rows.jsonl", *flags)
        return status, [json.loads(line)["output"] for line in out.splitlines()], err

    async with user_folder(tmp_path) as folder:
        (tmp_path / "baton.yaml").write_text("tools: {python: [shop]}")
        assert (await run(1))[:2] == (0, [1, 2])
        status, prices, err = await run(10)
        assert (status, prices) == (0, [10, 20])
        assert "the tool shop.price changed" in err

        status, _, err = await run(100, acts=True)
        assert status == 2
        assert "has side effects" in err
        (tmp_path / "rows.jsonl").write_text("1\n2\n3\n")
        assert (await run(100, "--keep-results", acts=True))[:2] == (0, [10, 20, 300])
    assert sorted((tmp_path / "book").read_text().split()) == list("11223")


async def test_a_row_runs_again_when_its_column_shows_another_decimal_mark(
    start_stack, database_url, tmp_path
):
    stack = await start_stack(tools=tools.MODULE, database={"url": database_url})
    rows, book, amount = tmp_path / "a.csv", str(tmp_path / "book"), "{{ input.n | int }}"
    reading = {"steps": {"a": {"code": "output = 0"}}, "output": amount}
    paying = {"steps": {"a": {"tool": tools.name("pay"), "args": {"path": book, "amount": amount}}}}

    async def run(workflow):
        batch_id = await stack.client.submit_batch(workflow=workflow, rows=rows)
        return [row["output"] for row in await results(stack, batch_id)]

    rows.write_text("n,note\n1.250,a\n7,b\n")
    assert await run(reading) == [1, 7]
    await run(paying)
    rows.write_text('n,note\n1.250,a\n7,b\n"2,5",c\n')

    assert await run(reading) == [1250, 7, 2]
    with pytest.raises(BatonError, match=r"row 0 now reads otherwise.*--fresh"):
        await run(paying)
    assert sorted(mark["amount"] for mark in tools.marks(book)) == [1, 7]
