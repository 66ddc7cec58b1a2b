"""Writing a plan as a workflow."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from baton.formats.yaml_file import reads_as_text
from baton.steps import Plan
from baton.workflows.plan import dump_plan


def write_workflow(plan: Plan) -> str:
    """YAML that a person can edit, and that reads back as an equal plan."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = 2**31  # Folded lines are harder to edit than long ones.
    written = io.StringIO()
    yaml.dump(dump_plan(plan), written)
    return written.getvalue()


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> Any:
        style: str | None
        if not text.replace("\n", "").replace("\t", "").isprintable() or text[:1].isspace():
            style = '"'
        elif "\n" in text:
            style = "|"
        else:
            style = None if reads_as_text(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Representer.add_representer(str, _Representer.represent_text)
