"""How many of a batch's rows may be under way, and when it should stop for good."""

from baton.core import limits
from baton.records.batch_tally import Tally
from baton.v1.batch_service_pb2 import BATCH_STATE_RUNNING


def room_in(tally: Tally, slots: int, now: float) -> int:
    """How many more rows to release, given the batch's share of the executors' slots."""
    batch, rows = tally.batch, tally.batch.rows
    held = tally.strikes >= limits.BATCH_STRIKES or rows.waiting >= limits.MAX_BATCH_WAITING_ROWS
    if batch.state != BATCH_STATE_RUNNING or held:
        return 0
    window = max(int(slots * limits.BATCH_WINDOW_PER_SLOT), 1)
    if not rows.succeeded + rows.filtered:
        # Mistakes tend to show at once, so work that is unproven starts small. If it is merely
        # slow, it must not be kept small.
        doublings = 0 if rows.failed else min(max(now - batch.create_time.seconds - 1, 0), 20)
        window = min(window, int(limits.BATCH_FIRST_WINDOW * 2**doublings))
    room = window - rows.running
    # A release costs a dozen statements however few its rows.
    return min(room, rows.queued) if room >= min(window // 8, rows.queued) else 0


def is_failing(tally: Tally) -> bool:
    """Bad rows tend to end first, so the verdict waits for every row that is under way."""
    batch = tally.batch
    struck_out = tally.strikes >= limits.BATCH_STRIKES and batch.state == BATCH_STATE_RUNNING
    return struck_out and batch.rows.queued > 0 and not batch.rows.running
