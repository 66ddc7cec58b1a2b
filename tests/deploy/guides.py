"""The commands and values of the guides to deploying, as they are written."""

import shlex

import yaml

from tests.docs.pages import DOCS, blocks


def script(guide, block):
    """One of a guide's `sh` blocks, by its number."""
    return blocks(DOCS / f"guides/{guide}.md", "sh")[block]


def commands(guide, block):
    return script(guide, block).replace("\\\n", "").splitlines()


def arguments(command, guide, block):
    """The words that follow `command`, on the block's one line that starts with it."""
    [line] = (line for line in commands(guide, block) if line.startswith(f"{command} "))
    return shlex.split(line.removeprefix(command))


def values(guide):
    [block] = blocks(DOCS / f"guides/{guide}.md", "yaml")
    return yaml.safe_load(block)
