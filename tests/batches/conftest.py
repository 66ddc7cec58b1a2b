import json

import pytest


@pytest.fixture
def rows_file(tmp_path):
    """`rows_file(values)` writes a row {"x": value} for each, always to the same path."""

    def write(values):
        path = tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps({"x": value}) + "\n" for value in values))
        return path

    return write
