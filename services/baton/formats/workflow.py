"""Workflow files: plans as people write them."""

from pathlib import Path

from baton.core.errors import BatonError, Code
from baton.formats.linking import Linked, WorkflowText
from baton.formats.references import split_reference
from baton.formats.yaml_file import read_yaml_text


def read_workflow(path: Path) -> Linked:
    """A YAML or JSON file, with the files that it names, or FILE.py:NAME."""
    return Linked(text_of(str(path)), read_workflow_text, {})


def text_of(path: str) -> WorkflowText:
    if split_reference(path):
        return WorkflowText.naming(path)
    if path.endswith(".py"):
        message = f"name the function as well, as in {path}:NAME"
        raise BatonError(Code.INVALID_WORKFLOW, message)
    return WorkflowText(path, read_workflow_text(path))


def read_workflow_text(path: str) -> str:
    return read_yaml_text(Path(path), Code.INVALID_WORKFLOW)
