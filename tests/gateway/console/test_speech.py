"""Tokens in the console."""

from playwright.async_api import expect

from tests.gateway.calling import SAY, WORKING
from tests.gateway.console.browsing import region, visit
from tests.support.live import STREAMER, Gate
from tests.support.model_server import DROP, Reply


async def test_a_new_task_shows_its_text_as_it_comes_and_drops_what_is_void(start_stack, page):
    gates = Gate("end", DROP), Gate("end")
    replies = iter(
        [
            Reply("<b>So</b> far end", reasoning="Let me think", before_word=gates[0]),
            Reply("Anew end", before_word=gates[1]),
        ]
    )
    stack = await start_stack(lambda _: next(replies), services=WORKING, served_as=STREAMER)
    await stack.client.register_workflow(SAY, name="say")
    await visit(page, stack, "#/submit")
    await page.get_by_role("radio", name="Named workflow").check()
    await page.get_by_role("combobox").fill("say")
    await page.keyboard.press("Enter")

    now = region(page, "Now")
    await expect(now.locator("pre")).to_have_text(["Let me think", "<b>So</b> far"])
    gates[0].open()
    await expect(now.locator("pre")).to_have_text(["", "Anew"])
    await expect(now).to_contain_text("begun again")
    gates[1].open()
    await expect(region(page, "Result")).to_contain_text("Anew end")
    await expect(now).to_be_hidden()
