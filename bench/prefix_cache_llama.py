"""Does admission keep conversations within the small prefix cache of a real llama-server?

Each run starts a server with one thread and the tests' small model. "No limit" hides the server's
counts of cached tokens from admission. The share of tokens read afresh is the figure that depends
least on what else the machine is doing.
"""

import asyncio
import random
import subprocess
from contextlib import suppress
from dataclasses import replace

import psutil

from baton.core import limits
from baton.inference.backend import Prompt
from baton.inference.backends.local.weights import prepare_gguf
from baton.inference.backends.openai.backend import OpenAIBackend
from baton.v1.chat_pb2 import Message
from bench.rig import results
from tests.inference.asking import SMALL_MODEL
from tests.inference.backends.openai.test_llama_server import PROGRAM
from tests.inference.scheduling.simulation import model_on
from tests.support.cache_server import row
from tests.support.waiting import free_port

NO_LIMIT = "No limit"
WORDS = ("red", "green", "house", "river", "stone", "bread", "light", "horse", "paper", "window")
# Without the marks of roles, each turn is short enough for one thread.
BARE_TEMPLATE = "{% for message in messages %} {{ message.content }}{% endfor %}"
PARAMS = {"max_tokens": 1, "temperature": 0}


class Counting(OpenAIBackend):
    hides_hits = False
    read = ()
    """For each call, the tokens of its prompt, and how many of those were read afresh."""

    async def generate(self, prompt):
        completion = await super().generate(prompt)
        tokens = completion.input_tokens
        self.read += ((tokens, tokens - completion.cached_tokens),)
        return replace(completion, cached_tokens=None) if self.hides_hits else completion


async def converse(model, number, options):
    draw = random.Random(number)
    messages = [Message(role="system", content=" ".join(draw.choices(WORDS, k=options.words)))]
    for _ in range(options.turns):
        messages.append(Message(role="user", content=draw.choice(WORDS)))
        answer = await model.generate(Prompt(list(messages), params=PARAMS), row(number))
        messages.append(Message(role="assistant", content=answer.message.content))
        await asyncio.sleep(options.tool_s)


async def run(name, options):
    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} --threads 1 -c 1024 -np 1 --cache-ram {options.mib}"
    command = [PROGRAM, "--model", prepare_gguf(SMALL_MODEL), *flags.split()]
    command += "--jinja", "--chat-template", BARE_TEMPLATE
    backend = Counting(f"http://127.0.0.1:{port}/v1", "small")
    backend.hides_hits, model = name == NO_LIMIT, model_on(backend)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            await model.generate(
                Prompt([Message(role="user", content="Hi")], params=PARAMS), row(-1)
            )
            process = psutil.Process(server.pid)
            cpu_before_s, backend.read = sum(process.cpu_times()[:2]), ()
            with suppress(TimeoutError):
                async with asyncio.timeout(options.seconds):
                    await asyncio.gather(
                        *(converse(model, n, options) for n in range(options.rows))
                    )
            cpu_s, calls = sum(process.cpu_times()[:2]) - cpu_before_s, len(backend.read)
            shares = (f"{afresh(backend.read[first:]):.0%}" for first in (0, calls // 2))
            return [name, calls, *shares, results.figure(1000 * cpu_s / calls)]
        finally:
            server.kill()
            await model.close()


def afresh(read):
    return sum(new for _, new in read) / sum(tokens for tokens, _ in read)


async def measure(options):
    limits.MODEL_FIRST_ANSWER_S = 60  # The first call waits for the server to start.
    header = (
        "",
        "Calls",
        "Prompt tokens read afresh",
        "In the second half",
        "Server's CPU-ms a call",
    )
    rows = [await run(name, options) for name in (NO_LIMIT, "Default")]
    return results.Result({"prefix_cache_llama": results.table(header, rows)}, [])


if __name__ == "__main__":
    parser = results.flags(
        __doc__,
        seconds=(120.0, "after which a run is stopped"),
        rows=(10, "conversations"),
        turns=(12, "in each"),
        words=(24, "in each opening"),
        tool_s=(0.1, "between turns"),
        mib=(4, "the size of the server's cache"),
    )
    results.run("prefix-cache-llama", measure, parser)
