"""Starts a local model on first use, and helps a small one to use tools."""

import asyncio
import secrets
import sys
import tempfile
from dataclasses import dataclass, replace
from typing import IO

import aiohttp

from baton.config.models import ModelSettings
from baton.core.chats import has_media
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import dumps, loads
from baton.inference.backend import Completion, Misconfigured, Outage, Prompt
from baton.inference.backends.openai.backend import OpenAIBackend
from baton.inference.backends.tool_use import constrain_for_llama_cpp, read_tool_use
from baton.inference.credentials import authorization
from baton.inference.translation import translated
from baton.system.cores import usable_cores
from baton.system.waiting import Once

SLOTS = 2
"""Calls generated together. Each has a whole context of its own, so more would cost gigabytes."""

_DEFAULT_PARAMS = {"max_tokens": 768, "temperature": 0.3}
_LOG_TAIL_BYTES = 600
_STOP_S = 2.0


@dataclass(frozen=True, slots=True)
class _LlamaServer:
    process: asyncio.subprocess.Process
    client: OpenAIBackend
    knows_tools: bool
    """Whether the model's chat template has a way of its own to offer tools."""


class LocalBackend:
    """A `Backend` whose llama.cpp server is a child process, restarted if it dies.

    A process of its own keeps llama.cpp's logs and crashes apart, and can be stopped at any point.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self._server = Once(lambda: _start(settings))

    async def generate(self, prompt: Prompt) -> Completion:
        if any(map(has_media, prompt.messages)):
            raise BatonError(
                Code.MODEL_REFUSED, "the local back end takes no images or other media"
            )
        server = await self._running_server()
        prompt = translated(prompt)
        prompt = replace(prompt, params={**_DEFAULT_PARAMS, **prompt.params})
        if server.knows_tools:
            return await server.client.generate(prompt)
        completion = await server.client.generate(constrain_for_llama_cpp(prompt))
        return read_tool_use(prompt, completion)

    async def close(self) -> None:
        if server := await self._server.reset():
            await server.client.close()
            await _stop(server.process)

    async def _running_server(self) -> _LlamaServer:
        server = await self._server.result()
        if server.process.returncode is not None:
            await self.close()
            raise Outage(f"llama.cpp ended with status {server.process.returncode}")
        return server


async def _start(settings: ModelSettings) -> _LlamaServer:
    if settings.path and not settings.path.is_file():
        raise Misconfigured("path", f"there is no file {settings.path}")
    api_key = secrets.token_urlsafe()
    with tempfile.TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "baton.inference.backends.local.server"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            pass_fds=[log.fileno()],
            start_new_session=True,  # Ctrl-C is for the parent, which may finish calls first.
        )
        try:
            address = await _await_address(process, settings, api_key, log)
            knows_tools = await _template_knows_tools(address, api_key)
        except BaseException:
            await _stop(process)
            raise
    return _LlamaServer(process, OpenAIBackend(f"{address}/v1", "local", api_key), knows_tools)


async def _await_address(
    process: asyncio.subprocess.Process, settings: ModelSettings, api_key: str, log: IO[bytes]
) -> str:
    assert process.stdin
    assert process.stdout
    orders = {
        "model": settings.model,
        "path": settings.path and str(settings.path),
        "api_key": api_key,
        "log_fd": log.fileno(),
        "slots": settings.max_concurrency or SLOTS,
        "context_tokens": settings.known_context_tokens,
        "threads": settings.threads or _default_threads(),
    }
    process.stdin.write(f"{dumps(orders)}\n".encode())
    report = loads(await process.stdout.readline() or '{"error": "llama.cpp ended"}')
    if "error" in report:
        log.seek(0)
        said = log.read()[-_LOG_TAIL_BYTES:].decode(errors="replace")
        reason = " ".join([report["error"], *said.split()])
        raise Misconfigured("path" if settings.path else "model", f"cannot load it: {reason}")
    return str(report["address"])


async def _template_knows_tools(address: str, api_key: str) -> bool:
    headers = authorization(api_key)
    try:
        async with aiohttp.request("GET", f"{address}/props", headers=headers) as response:
            properties = await response.json()
    except aiohttp.ClientError as error:
        raise Outage(f"llama.cpp stopped answering: {error}") from None
    return bool(properties.get("chat_template_caps", {}).get("supports_tools"))


async def _stop(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    try:
        await asyncio.wait_for(process.wait(), _STOP_S)
    except TimeoutError:  # It may not be interruptible while it loads a large model.
        process.kill()
        await process.wait()


def _default_threads() -> int:
    """Half of the cores, which leaves some for other work, but both of two."""
    cores = usable_cores()
    return max(cores // 2, min(cores, 2))
