"""Finding the pictures that a workflow's steps name, since servers open no paths."""

import base64
import mimetypes
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.problems import KeyPath
from baton.formats.linking import Linked
from baton.steps import Plan, Step
from baton.workflows import templates

_Variables = dict[str, Json]


class Images:
    """Those of one workflow."""

    def __init__(self, plan: Plan, linked: Linked) -> None:
        self._plan, self._linked = plan, linked

    @classmethod
    def of(cls, plan: Plan, linked: Linked) -> Self | None:
        """None if no step shows any."""
        return cls(plan, linked) if any(map(_shows_images, plan.steps.values())) else None

    def urls(self, task_input: Json, at_hand: Collection[str]) -> dict[str, str]:
        paths = self.paths(task_input, at_hand)
        return {name: data_url(name, path) for name, path in paths.items()}

    def paths(self, task_input: Json, at_hand: Collection[str]) -> dict[str, Path]:
        """The files that follow from the input alone, by the names that steps use."""
        paths: dict[str, Path] = {}
        for at, name in _named_in(self._plan, (), {"input": task_input}):
            if name in at_hand:
                continue
            places = (Path(name), self._folder_at(at) / name, self._folder_at(()) / name)
            path = next((each for each in places if each.exists()), places[1])
            if paths.setdefault(name, path) != path and paths[name].resolve() != path.resolve():
                message = f"the images {paths[name]} and {path} are both called {name}: rename one"
                raise BatonError(Code.INVALID_INPUT, message)
        return paths

    def _folder_at(self, at: KeyPath) -> Path:
        return Path(self._linked.document_at(at)[0].name).parent


def _named_in(plan: Plan, at: KeyPath, variables: _Variables) -> Iterator[tuple[KeyPath, str]]:
    for name, step in plan.steps.items():
        if not _shows_images(step):
            continue
        here = (*at, "steps", name)
        for seen in _for_each_item(step, variables):
            for template in step.named_images():
                named = _known(template, seen)
                for image in named if isinstance(named, list) else [named]:
                    if isinstance(image, str) and not image.startswith("data:"):
                        yield here, image
            if body := step.body:
                inner = seen if step.body_sees_around else {"input": _known(step.body_input, seen)}
                yield from _named_in(body, (*here, *step.body_path), inner)


def _shows_images(step: Step) -> bool:
    inside = step.body.all_steps() if step.body else ()
    return any(each.named_images() for each in (step, *inside))


def _for_each_item(step: Step, variables: _Variables) -> list[_Variables]:
    if step.each is None:
        return [variables]
    with suppress(BatonError):
        if isinstance(items := templates.evaluate(step.each, variables), list):
            return [variables | {"item": item} for item in items]
    return [variables | {"item": None}]


def _known(template: Json, variables: _Variables) -> Json:
    """Its value, with null for each part that cannot be known before the task runs."""
    if isinstance(template, dict):
        return {key: _known(part, variables) for key, part in template.items()}
    if isinstance(template, list):
        return [_known(part, variables) for part in template]
    with suppress(BatonError):
        return templates.render(template, variables)
    return None


def data_url(name: str, path: Path) -> str:
    media_type = mimetypes.guess_type(name)[0] or ""
    if not media_type.startswith("image/"):
        raise BatonError(Code.INVALID_INPUT, f"{name} is not named like a picture")
    try:
        return f"data:{media_type};base64,{base64.b64encode(path.read_bytes()).decode()}"
    except (OSError, ValueError) as error:
        raise BatonError(Code.INVALID_INPUT, f"cannot read the image {name}: {error}") from None
