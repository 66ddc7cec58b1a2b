"""What a batch may have as its target. Clients and the gateway refuse the same ones."""

from baton.core import limits
from baton.core.errors import BatonError, Code


def check_target(target: int, *, has_limit: bool, trials: int) -> None:
    """Refuse a batch's target if it is out of range, or at odds with its other options."""
    if type(target) is not int or not 1 <= target <= limits.MAX_BATCH_ROWS:
        message = f"a target is a whole number from 1 to {limits.MAX_BATCH_ROWS:,} (MAX_BATCH_ROWS)"
    elif has_limit:
        message = "a target does not go with a limit: to try a few rows, give a small target"
    elif trials > 1:
        message = "a target does not go with trials: it runs each row as often as it needs"
    else:
        return
    raise BatonError(Code.INVALID_INPUT, message)
