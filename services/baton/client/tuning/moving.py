"""Writing a workflow to another folder, from which its paths must lead to the same files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from baton.client.tuning.drafts import Draft, askers_in
from baton.client.work import prepare
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.problems import KeyPath
from baton.formats.linking import WorkflowText, names_file
from baton.formats.references import replace_references, split_reference
from baton.workflows import templates

Paths = dict[KeyPath, str]
"""What to write at each place in the workflow."""


def paths_from(file: Path, draft: Draft, inputs: Sequence[Json]) -> Paths:
    """Raises BatonError if no path would find the pictures that those rows are shown."""
    here, there = Path(draft.name).parent.resolve(), file.parent.resolve()
    if here == there:
        return {}
    paths: Paths = {}

    def follow(at: KeyPath, reference: str) -> dict[str, Json]:
        function = split_reference(reference)
        is_file = function[0].endswith(".py") if function else names_file(reference)
        if is_file and not Path(reference).is_absolute():
            paths[at] = f"./{os.path.relpath(here / reference, there)}"
        return {}

    replace_references(draft.data, (), follow)
    if not (wanted := _pictures(draft.name, draft, inputs)):
        return paths

    def astray(tried: Paths) -> set[tuple[int, Path]]:
        return wanted ^ _pictures(str(file), with_paths(draft, tried), inputs)

    # Only the rows tell whether a template gives a path, and from which folder.
    folder, wrong = templates.escape(os.path.relpath(here, there)), astray(paths)
    for at in _images_in(draft):
        tried = paths | {at: f"{folder}/{draft.at(at)}"}
        if wrong and len(left := astray(tried)) < len(wrong):
            paths, wrong = tried, left
    if wrong:
        message = f"from {file}, the workflow would not find the picture {min(wrong)[1].name}"
        raise BatonError(Code.INVALID_INPUT, f"{message}: write it beside {draft.name}")
    return paths


def with_paths(draft: Draft, paths: Paths) -> Draft:
    for at, path in paths.items():
        draft = draft.having(at, path)
    return draft


def _images_in(draft: Draft) -> Iterator[KeyPath]:
    for asker in askers_in(draft.data):
        if isinstance(images := draft.at(at := (*asker.at, "images")), list):
            yield from ((*at, number) for number in range(len(images)))
        elif images:
            yield at


def _pictures(name: str, draft: Draft, inputs: Sequence[Json]) -> set[tuple[int, Path]]:
    """The files that each row would be sent with, if the workflow's had that name."""
    prepared = prepare(None, workflow=WorkflowText(name, draft.text))
    return {
        (number, path.resolve())
        for number, given in enumerate(inputs if prepared.may_show_images else ())
        for path in prepared.image_paths(given, _own_picture(given)).values()
    }


def _own_picture(given: Json) -> list[str]:
    """A row that was made from a picture comes with it, wherever the workflow is."""
    match given:
        case {"file": str(name), "image": image} if image == name:
            return [name]
    return []
