"""What an .xlsx cell shows, from the number that it stores and the code of its format.

The file does not record its viewer's language. So numbers have a decimal point, months are English,
and a date in the format that follows the viewer's region is written as 2024-03-01.
"""

import re
from contextlib import suppress
from datetime import datetime, time
from functools import lru_cache

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.datetime import CALENDAR_MAC_1904, CALENDAR_WINDOWS_1900, to_excel
from xlfmt import format_value

from baton.formats.tabular.spreadsheets.sheet import in_general_format

BUILT_IN: dict[int, str] = (
    BUILTIN_FORMATS
    # These follow the region of whoever opens the file, so they become ISO 8601.
    | dict.fromkeys([14, *range(27, 32), 36, *range(50, 59)], "yyyy-mm-dd")
    | dict.fromkeys(range(32, 36), "hh:mm:ss")
    | {22: "yyyy-mm-dd hh:mm"}
    # And openpyxl has these without their semicolons and colon.
    | {44: '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', 47: "mm:ss.0"}
)

_GENERAL = ("general", "@", "")
_LITERAL = r'"[^"]*"|\\.|\[[^]]{3,}\]'
_REGION = re.compile(r"\[\$-[^]]*\]")
_SECONDS_SHOWN = ((r"s\]?\.0", 0), ("s", 1), (r"h[^a-z]*m|\[m", 60), ("h", 3_600))
_DAY_S = 86_400


@lru_cache(maxsize=4096)
def shown(stored: str, code: str, *, is_iso_date: bool, counts_from_1904: bool) -> str:
    """A value is never lost to a format that shows nothing, or that cannot be followed."""
    if code.lower() not in _GENERAL:
        with suppress(ValueError, TypeError, ArithmeticError, LookupError):
            value = _days(stored, counts_from_1904) if is_iso_date else float(stored)
            code, step = _for_xlfmt(code)
            if step:
                value = round(value * _DAY_S) // step * step / _DAY_S
            text = str(format_value(float(f"{value:.15g}"), code, counts_from_1904)).strip()
            if text.strip("#"):
                return text
    return stored if is_iso_date else in_general_format(stored)


@lru_cache(maxsize=256)
def _for_xlfmt(code: str) -> tuple[str, int]:
    """The code, and the seconds to cut a time down to, with which xlfmt agrees with spreadsheets.

    It would take a region for a dollar, drop the points of `dd.mm.yyyy`, and round a time up.
    """
    code = _REGION.sub("", code)
    if not is_date_format(code):
        return code, 0
    units = re.sub(_LITERAL, "", code).lower()
    step = next((seconds for unit, seconds in _SECONDS_SHOWN if re.search(unit, units)), 1)
    return re.sub(rf"({_LITERAL})|\.(?!0)", lambda found: found[1] or '"."', code), step


def _days(stored: str, counts_from_1904: bool) -> float:
    moment = datetime.fromisoformat(stored) if "-" in stored else time.fromisoformat(stored)
    epoch = CALENDAR_MAC_1904 if counts_from_1904 else CALENDAR_WINDOWS_1900
    return float(to_excel(moment.replace(tzinfo=None), epoch))
