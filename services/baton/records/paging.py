"""What every listing has in common."""

from baton.core import limits
from baton.core.errors import BatonError, Code

_DEFAULT_PAGE_SIZE = 100


def page_size(requested: int) -> int:
    return min(requested or _DEFAULT_PAGE_SIZE, limits.MAX_PAGE_SIZE)


def bad_token() -> BatonError:
    return BatonError(Code.INVALID_INPUT, "page_token is not one that Baton gave")
