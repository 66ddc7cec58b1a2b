import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, *languages):
    """The text of a page's fenced blocks in those languages."""
    fenced = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())
    return [text for language, text in fenced if language in languages]
