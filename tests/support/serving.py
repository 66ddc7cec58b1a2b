"""Running an aiohttp application on loopback."""

from contextlib import asynccontextmanager

from aiohttp import web


@asynccontextmanager
async def serving(app, port=0, host="127.0.0.1", tls=None):
    """Gives the port. A handler is cancelled when its client leaves, or the block ends."""
    runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls, backlog=4096).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
