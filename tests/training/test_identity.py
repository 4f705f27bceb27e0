"""Carried code is told apart by all that it uses, and behaves as it does at home."""

import subprocess
import sys

import pytest
import torch

from confshape.errors import InputError
from confshape.store.training_records import deserialize_architecture
from confshape.training.architectures import Architecture
from confshape.usercode import Code


def code_of(folder, text):
    (folder / "mine.py").write_text(text)
    return Code.find("mine:f", folder)


def test_a_misspelt_import_is_refused(tmp_path):
    code_of(tmp_path, "def f():\n    import nmupy\n").check_imports()
    with pytest.raises(InputError, match=r"mine.py, line 1.*nmupy.*numpy"):
        code_of(tmp_path, "import nmupy\ndef f(): pass\n").check_imports()


def test_a_signature_is_read_only_where_it_is_certain(tmp_path):
    assert str(code_of(tmp_path, "def f(a, b=1, *, c): pass\n").signature()) == "(a, b=1, *, c)"
    assert code_of(tmp_path, "def f(a): pass\nf = print\n").signature() is None


def test_an_editable_package_is_carried(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/edited.py").write_text("def f(): pass\n")
    monkeypatch.syspath_prepend(tmp_path / "lib")
    assert "edited.py" in dict(code_of(tmp_path, "from edited import f\n").files)


def test_loaded_weights_identify_an_architecture(tmp_path):
    text = "import torch\ndef f():\n m = torch.nn.Linear(2, 2)\n"
    code = code_of(tmp_path, text + " m.load_state_dict(torch.load(__file__ + '.pt'))\n return m\n")
    made = []
    for _ in range(2):
        torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "mine.py.pt")
        made.append(Architecture("mine:f", (), (2,), 2, code))
    assert made[0] != made[1] == Architecture("mine:f", (), (2,), 2, code)
    assert deserialize_architecture(made[0].to_json()) == made[0]
    assert str(tmp_path) not in str(made[0].to_json())


def test_defaults_are_those_of_the_definition():
    made = []
    for each in (8, 64):

        def build(width=each):
            return width

        made.append(build)
    assert [Code.of(each).load()() for each in made] == [8, 64]


def test_real_names_reach_child_processes_and_keep_versions_apart(tmp_path):
    script = """
import joblib, pathlib, pickle
from confshape.usercode import Code
for n in (1, 2):
    pathlib.Path("own/mine.py").write_text(f"def f(): return {n}")
    f = Code.find("mine:f", pathlib.Path("own")).load(real_names=True)
    assert f() == n and b"_carried_" not in pickle.dumps(f)
assert joblib.Parallel(2)([joblib.delayed(f)()]) == [2]
"""
    (tmp_path / "own").mkdir()
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
