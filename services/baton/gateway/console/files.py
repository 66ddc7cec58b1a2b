"""Serving the console. Its files hold no data, so they need no key."""

from importlib.resources import files
from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

# Not `mimetypes`, which follows the host's tables. A browser runs no module of the wrong type.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every call that would parse text as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def console_routes() -> list[Route]:
    """The page at /, and a route under /console for each file that it loads."""
    return [
        _route(
            "/" if file.name == "index.html" else f"/console/{file.name}", file.read_bytes(), kind
        )
        for file in files(__package__).joinpath("static").iterdir()
        if (kind := _MEDIA_TYPES.get(PurePath(file.name).suffix))
    ]


def _route(path: str, content: bytes, media_type: str) -> Route:
    async def respond(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return Route(path, respond)
