"""Gathers the pages of the site: docs/, and a page for each other file that those link to.

Links are written as a git host follows them. Here they are pointed at the gathered pages, so the
site needs no host. A link to a missing file fails here, and one to a missing anchor in the build.
"""

import os
import re
import shutil
import sys
from pathlib import Path

from tests.docs.pages import DOCS

ROOT = DOCS.parent
LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")


def place_of(path):
    """Where a file or folder of the repository is among the pages."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS)
    return Path("source", str(path.relative_to(ROOT)).removesuffix(".md") + ".md")


def as_markdown(path):
    if path.suffix == ".md":
        return path.read_text()
    title = f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(ROOT)}`\n\n"
    if path.is_file():
        return f"{title}``````{path.suffix[1:]}\n{path.read_text()}\n``````\n"
    inside = sorted(each for each in path.iterdir() if each.name[0] not in "._")
    return title + "".join(
        f"- [`{each.name}`]({path.name}/{each.name})\n"
        if each.suffix in (".py", ".proto")
        else f"- `{each.name}`\n"
        for each in inside
    )


def relinked(path, found):
    """Its page, with the links pointed into the site. Their targets are added to `found`."""

    def point(link):
        target = (path.parent / link[0]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            sys.exit(f"{path.relative_to(ROOT)} links to {link[0]}, which does not exist")
        found.append(target)
        return os.path.relpath(place_of(target), place_of(path).parent)

    text = as_markdown(path)
    return LINK.sub(point, text) if path.suffix == ".md" or path.is_dir() else text


def gather(folder):
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(DOCS, folder)
    found, done = [*ROOT.glob("*.md"), *DOCS.rglob("*.md")], set()
    while found:
        path = found.pop()
        if path not in done and place_of(path).suffix == ".md":
            done.add(path)
            page = folder / place_of(path)
            page.parent.mkdir(parents=True, exist_ok=True)
            page.write_text(relinked(path, found))


if __name__ == "__main__":
    gather(ROOT / "build/manual")
