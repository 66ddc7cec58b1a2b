"""Messages that nothing could be made of, set aside so that they block no queue."""

import structlog

from baton.runtime import metrics
from baton.runtime.bus import Bus, patiently
from baton.runtime.consumer import Delivered
from baton.runtime.streams import DEAD

log = structlog.get_logger()


async def set_aside(bus: Bus, delivered: Delivered, cause: str) -> None:
    """Keep a message, and why it failed. It may be acknowledged afterwards."""
    log.error("set a message aside as a dead letter", subject=delivered.subject, cause=cause)
    headers = {"Baton-Cause": ascii(cause[:500])[1:-1]}
    await patiently(bus.append, DEAD.subject(delivered.subject), delivered.data, headers)
    metrics.DEAD_LETTERS.inc()
