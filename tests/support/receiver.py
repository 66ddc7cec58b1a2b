"""Webhooks' receivers on loopback, which verify with the specification's own library."""

import base64
import inspect
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.serving import serving

VARIABLE = "HOOK_SECRET"
SECRET = "whsec_" + base64.b64encode(b"what the tests sign with").decode()


@dataclass
class Receivers:
    """Any path is a receiver. `answers` has a function for each that does not simply say 204."""

    url: str = ""
    answers: dict = field(default_factory=dict)
    requests: dict = field(default_factory=lambda: defaultdict(list))
    """By path, the payloads that have come, each with its `id`."""

    def webhook(self, name, **more):
        return {"url": f"{self.url}/{name}", "secret_env": VARIABLE, **more}

    def types(self, name):
        return sorted(event["type"] for event in self.requests[name])

    async def receive(self, request):
        name = request.path[1:]
        event = Webhook(SECRET).verify(await request.read(), dict(request.headers))
        self.requests[name].append(event | {"id": request.headers["webhook-id"]})
        answer = self.answers.get(name, lambda _: 204)(event)
        answer = await answer if inspect.isawaitable(answer) else answer
        return web.Response(status=answer) if isinstance(answer, int) else answer


@asynccontextmanager
async def receiving():
    receivers, app = Receivers(), web.Application()
    app.router.add_route("*", "/{name}", receivers.receive)
    async with serving(app) as port:
        receivers.url = f"http://127.0.0.1:{port}"
        yield receivers
