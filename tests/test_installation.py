"""The declared requirements, and the Makefile's search for an interpreter."""

import ast
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def get_requirement_names(*extras):
    groups = [PROJECT["dependencies"], *(PROJECT["optional-dependencies"][extra] for extra in extras)]
    return {canonicalize_name(Requirement(text).name) for group in groups for text in group}


def get_imported_modules(directory):
    modules = set()
    for path in directory.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    local_packages = {"confshape", "tests", "benchmarks", "docs"}
    return {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - local_packages


@pytest.mark.parametrize(
    ("directory_name", "extras"),
    [("confshape", ["onnx"]), ("examples", []), ("tests", ["onnx", "dev"]), ("benchmarks", ["jax", "dev"])],
)
def test_every_imported_library_is_declared(directory_name, extras):
    distributions = packages_distributions()
    declared_names = get_requirement_names(*extras)
    undeclared_modules = [
        module
        for module in get_imported_modules(ROOT / directory_name)
        if declared_names.isdisjoint(map(canonicalize_name, distributions.get(module, [module])))
    ]
    assert undeclared_modules == []


def test_every_requirement_is_locked():
    lines = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    locked_names = {Requirement(line).name for line in lines}
    assert get_requirement_names("onnx", "server", "dev") - locked_names == {"confshape"}


def test_package_and_images_have_only_the_python_of_python_version():
    specifier = SpecifierSet(PROJECT["requires-python"])
    assert [f"3.{minor}" for minor in range(30) if f"3.{minor}.1" in specifier] == [PYTHON_VERSION]
    for directory_name in ("cluster", "mlflow"):
        assert f"FROM python:{PYTHON_VERSION}-" in (ROOT / directory_name / "Dockerfile").read_text()


@pytest.fixture
def bin_directory(tmp_path):
    """Return a directory for PATH whose only Python is too new."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("bash", "cat", "dirname", "make"):
        (directory / name).symlink_to(shutil.which(name))
    write_fake_python(directory / "python3", "3.99.0")
    return directory


def write_fake_python(path, version):
    path.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo Python {version} || echo "$0 $*"\n')
    path.chmod(0o755)


def run_make_install(bin_directory, environment_directory):
    command = ["make", "install", f"VENV={environment_directory}"]
    return subprocess.run(command, cwd=ROOT, env={"PATH": str(bin_directory)}, capture_output=True, text=True)


def test_make_says_how_to_get_the_required_python(bin_directory, tmp_path):
    result = run_make_install(bin_directory, tmp_path / "venv")
    assert result.returncode != 0
    assert f"uv python install {PYTHON_VERSION}" in result.stderr
    assert not (tmp_path / "venv").exists()


@pytest.mark.parametrize("name", [f"python{PYTHON_VERSION}", "python"])
def test_make_finds_the_required_python(bin_directory, tmp_path, name):
    write_fake_python(bin_directory / name, f"{PYTHON_VERSION}.1")
    result = run_make_install(bin_directory, tmp_path / "venv")
    assert f"{bin_directory / name} -m venv {tmp_path / 'venv'}" in result.stdout


def test_make_refuses_an_environment_of_another_python(bin_directory, tmp_path):
    write_fake_python(bin_directory / "python", "3.11.7")
    result = run_make_install(bin_directory, tmp_path)
    assert result.returncode != 0
    assert f"{tmp_path} does not have Python {PYTHON_VERSION}" in result.stderr
