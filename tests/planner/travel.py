"""Tools for plans to call."""

import baton


@baton.tool(side_effects=False)
def find(city: str) -> dict:
    """Find a city's airports."""
    return {"airports": [{"code": city[:3].upper()}, {"code": "ALT"}]}


@baton.tool
def book(code: str) -> str:
    """Book a flight to an airport."""
    return f"booked {code}"
