"""Runs the manual's code blocks as a reader would, with the packs in this process."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer.main
from ruamel.yaml import YAML
from typer.testing import CliRunner

import confshape
from confshape.cli.main import app
from confshape.sweep.file.spec import Spec
from docs import reference
from tests.support.local import run_locally

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+? -->\n)?```(\w*)\n(.*?)```", re.DOTALL)
FILE = re.compile(r"# ([\w-]+\.(?:py|yaml))\n")
COMMANDS = typer.main.get_command(app)


@dataclass
class Block:
    is_run: bool
    language: str
    text: str

    @property
    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [words for line in lines if (words := shlex.split(line, comments=True))]


def blocks(page):
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [Block(not mark, language, text) for mark, language, text in found if language != "text"]


def run_command(program, *arguments):
    if program == "cd":
        os.chdir(*arguments)
    elif program == "python" and "import mlflow" in Path(*arguments).read_text():
        # MLflow keeps its settings for the whole process.
        subprocess.run([sys.executable, *arguments], check=True)
    elif program == "python":
        runpy.run_path(*arguments)
    else:
        assert program == "confshape", f"{program} cannot be run here: mark its block"
        if arguments[0] == "run" and "mnist" in Path(arguments[1]).read_text():
            if "CONFSHAPE_DATA" not in os.environ:
                pytest.skip("CONFSHAPE_DATA is not set")
            arguments += ("--set", "epochs=1")
        result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout
    return ""


def follow(page):
    """What each command printed."""
    printed = {}
    for block in blocks(page):
        if name := FILE.match(block.text):
            Path(name[1]).write_text(block.text, encoding="utf-8")
        elif block.language == "yaml":
            sweep = {"name": "t", "data": {"train": "mnist"}} | YAML(typ="safe").load(block.text)
            (confshape.check if block.is_run else Spec.model_validate)(sweep)
        elif block.language == "python":
            code = compile(block.text, page.name, "exec")
            if block.is_run:
                exec(code, {})
        else:
            assert block.language == "sh"
            for words in block.commands:
                if block.is_run:
                    printed[shlex.join(words)] = run_command(*words)
                elif words[0] == "confshape":
                    COMMANDS.commands[words[1]].make_context(words[1], words[2:])
    return printed


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")
    with pytest.MonkeyPatch.context() as monkeypatch:
        run_locally(monkeypatch)
        monkeypatch.chdir(folder)
        return folder, follow(TUTORIAL)


def test_the_tutorial_ends_as_it_says(tutorial):
    folder, printed = tutorial
    assert "810" in printed["confshape check dropout.yaml"]
    rows = printed["confshape predict model scan-2.png scan-4.png scan-7.png"].splitlines()[1:]
    assert [row.split()[:2] for row in rows] == [[f"scan-{digit}.png", digit] for digit in "247"]
    result = confshape.show("parts", home=folder / "imbalanced-table" / ".confshape")
    plain, careful = (trial.metrics for trial in result.trials)
    assert result.best == 1
    assert careful["test/type_1/cracked"] < 0.05 < 0.15 < plain["test/type_1/cracked"]
    assert plain["test/error"] < careful["test/error"]


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and p != TUTORIAL], ids=lambda p: p.name)
def test_every_block_of_a_page_works(page, tutorial, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(tutorial[0], tmp_path / "reader"))
    run_locally(monkeypatch)
    follow(page)
    assert {(sweep["state"], sweep["failed"]) for sweep in confshape.list_sweeps()} == {("finished", 0)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r'(?:\]\(|src=")([^)"]+)', page.read_text(encoding="utf-8")):
        if link.startswith("https://"):
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in reference.headings(target), link


def test_every_page_and_command_is_listed():
    readme, commands = (
        (ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/commands.md")
    )
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []
    assert [name for name in COMMANDS.commands if not re.search(f"`{name}[ `]", commands)] == []


def test_the_reference_and_the_published_schema_are_current():
    for path, text in reference.files().items():
        assert path.read_text(encoding="utf-8") == text, "Run `make docs`."
