"""HTTP to one model server: bytes out and back, and what it means if there is no response."""

import errno
import socket
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp
from yarl import URL

from baton.config.proxies import proxy_for
from baton.config.urls import names_server
from baton.core import limits
from baton.inference.backend import Misconfigured, Outage, Overloaded, Unreachable
from baton.inference.backends.openai.streams import Stream, check_size
from baton.inference.credentials import without_secrets
from baton.system.open_files import allow_more_open_files
from baton.system.retry_after import seconds_until

_KEEPALIVE_IDLE_S = 30
_PROXY_WANTS_PASSWORD = 407


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    body: str
    retry_after_s: float | None


class Connections:
    """As many as there are calls in flight, which admission limits. They open on first use."""

    def __init__(self, server: URL) -> None:
        self._proxy = proxy_for(str(server))
        self._session: aiohttp.ClientSession | None = None

    async def send(
        self, url: URL, headers: Mapping[str, str], data: bytes | None, stream: Stream | None = None
    ) -> HttpResponse:
        """POST the JSON, or else GET. A streamed answer comes back as if it had been sent whole."""
        session = self._session = self._session or _open_session(self._proxy)
        # Not the session's headers: aiohttp would show those, and so the key, to the proxy.
        headers = {"Content-Type": "application/json", **headers}
        try:
            async with session.request(
                "POST" if data else "GET", url, data=data, headers=headers, allow_redirects=False
            ) as response:
                received: AsyncIterator[bytes] = response.content.iter_any()
                if stream and response.status == 200:
                    first_line, received = await _peek(received)
                    if stream.is_in(response.content_type, first_line):
                        return HttpResponse(*await stream.read(received), None)
                body = await _read_bounded(received)
        except aiohttp.ClientConnectorError as error:
            if error.errno == errno.EMFILE:
                raise Overloaded("this process may open no more connections (ulimit -n)") from None
            raise self._unreachable(str(error.os_error)) from None
        except aiohttp.ConnectionTimeoutError:
            raise self._unreachable("timed out") from None
        except aiohttp.ClientHttpProxyError as error:
            raise self._unreachable(f"it answered HTTP {error.status}") from None
        except aiohttp.ClientResponseError:
            raise Unreachable("what listens there does not speak HTTP") from None
        except aiohttp.ClientError as error:
            raise Outage(f"the connection was lost ({type(error).__name__})") from None
        if self._proxy and response.status == _PROXY_WANTS_PASSWORD:
            raise self._unreachable(f"it answered HTTP {response.status}")
        retry_after = response.headers.get("Retry-After")
        return HttpResponse(
            response.status, body, seconds_until(retry_after) if retry_after else None
        )

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _unreachable(self, reason: str) -> Unreachable:
        way = f" through the proxy {without_secrets(self._proxy)}" if self._proxy else ""
        return Unreachable(f"cannot connect{way}: {reason}")


def _open_session(proxy: str | None) -> aiohttp.ClientSession:
    if proxy and not names_server(proxy):
        advice = "set HTTPS_PROXY and HTTP_PROXY to http://HOST:PORT, or add the server to NO_PROXY"
        raise Misconfigured("url", f"its proxy is not an HTTP proxy: {advice}")
    allow_more_open_files()
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket_with_keepalive),
        timeout=aiohttp.ClientTimeout(total=None, connect=limits.MODEL_CONNECT_TIMEOUT_S),
        proxy=proxy,
        cookie_jar=aiohttp.DummyCookieJar(),
    )


async def _peek(received: AsyncIterator[bytes]) -> tuple[bytes, AsyncIterator[bytes]]:
    """At least the first line that is not blank, and then everything from the start."""
    start = bytearray()
    async for chunk in received:
        start += chunk
        check_size(len(start))
        if b"\n" in chunk and b"\n" in start.lstrip():
            break

    async def everything() -> AsyncIterator[bytes]:
        yield bytes(start)
        async for chunk in received:
            yield chunk

    return bytes(start), everything()


async def _read_bounded(received: AsyncIterator[bytes]) -> str:
    body = bytearray()
    async for chunk in received:
        body += chunk
        check_size(len(body))
    return body.decode(errors="replace")


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A long call is silent, so only keep-alives show a dead host or hold a NAT entry open."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        if hasattr(socket, option):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEPALIVE_IDLE_S)
    return connection
