"""The YAML of the released manual is still accepted, unchanged."""

from pathlib import Path

import pytest

from baton.config.load import load_settings
from baton.formats.workflow import read_workflow
from baton.workflows.validation import Catalogue

_, *TEXTS = Path(__file__).with_name("manual.yaml").read_text().split("---\n")


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_a_released_workflow_or_configuration_is_valid(tmp_path, text):
    file = tmp_path / "file.yaml"
    file.write_text(text)
    if "steps:" in text:
        assert read_workflow(file).plan(Catalogue()).steps
    else:
        assert load_settings(file).model_fields_set - {"config_dir", "data_dir"}
