import os
import subprocess
import sys
from pathlib import Path

import pytest

import confshape
from confshape import InputError

ROOT = Path(__file__).parents[2]


def test_every_sweep_file_is_listed_with_a_whole_sentence():
    listed = confshape.examples()
    files = {*ROOT.glob("sweeps/**/*.yaml"), *ROOT.glob("examples/*/sweep.yaml")}
    assert {Path(each["path"]) for each in listed} == files
    assert [each["name"] for each in listed if not any(mark in each["about"][-40:] for mark in ".?")] == []


@pytest.mark.parametrize("name", ["test-6", "shaping/test-6", "shaping/test-6.yaml"])
def test_a_copy_is_the_file(name, tmp_path):
    (path,) = confshape.copy_examples(name, tmp_path)
    assert path == tmp_path / "shaping" / "test-6.yaml"
    assert path.read_bytes() == (ROOT / "sweeps" / "shaping" / "test-6.yaml").read_bytes()


def test_a_changed_copy_is_kept_and_nothing_else_is_written(tmp_path):
    (path,) = confshape.copy_examples("quickstart", tmp_path)
    assert confshape.copy_examples("quickstart", tmp_path) == [path]
    path.write_text("mine")
    with pytest.raises(InputError, match=r"quickstart\.yaml already exists, and differs"):
        confshape.copy_examples("all", tmp_path)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "mine")]


def test_an_unknown_example_gets_a_hint(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'quickstart'"):
        confshape.copy_examples("quick-start", tmp_path)


def test_the_shell_completes_commands_and_the_names_of_sweeps(local):
    def complete(*words):
        asked = {"_CONFSHAPE_COMPLETE": "complete_bash", "COMP_WORDS": " ".join(("confshape", *words))}
        program = Path(sys.executable).with_name("confshape")
        environment = os.environ | asked | {"COMP_CWORD": str(len(words))}
        return subprocess.run([program], env=environment, capture_output=True, text=True).stdout.split()

    for name in ("alpha", "beta"):
        confshape.run({"name": name, "data": {"train": "digits"}}, {"network": "softmax", "epochs": 1})
    assert complete("rep") == ["report", "replay", "reproduce"]
    assert complete("show", "al") == ["alpha"]
