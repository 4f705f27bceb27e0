import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    def write(text):
        path = tmp_path / "sweep.yaml"
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    return write
