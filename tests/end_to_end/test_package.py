"""The package as pip installs it, used from an empty folder. Its libraries are those of this environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import confshape

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True).stdout


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree as it stands."""
    folder = tmp_path / "clone"
    for name in git(ROOT, "ls-files", "-z", "-co", "--exclude-standard").decode().split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Everything"]):
        git(folder, *arguments)
    return folder


def install(source, target):
    subprocess.run([*PIP, "install", *OFFLINE, "--no-compile", "--target", target, source], check=True)
    package = Path(target, "confshape")
    return {path.relative_to(package): path.read_bytes() for path in package.rglob("*") if path.is_file()}


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git checkout")
def test_a_wheel_and_a_git_install_are_the_same_and_run_a_shipped_sweep(user, clone, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone], check=True)
    (wheel,) = tmp_path.glob("confshape-*.whl")
    venv.create(environment := tmp_path / "environment", symlinks=True)
    (packages,) = environment.glob("lib/python*/site-packages")
    files = install(wheel, packages)
    assert files == install(f"git+{clone.as_uri()}", tmp_path / "from-git")
    assert Path("py.typed") in files
    assert {path.name for path in packages.iterdir()} == {
        "bin",
        "confshape",
        wheel.name.split("-py3")[0] + ".dist-info",
    }
    shutil.rmtree(clone)
    # The .pth files of a folder that is added like this are not read, so the checkout stays out of sight.
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    user.python = environment / "bin" / "python"

    listed = user.json("examples")
    assert [each["name"] for each in listed] == [each["name"] for each in confshape.examples()]
    assert all(Path(each["path"]).is_relative_to(packages) for each in listed)
    assert user.call("--version")[0] == f"confshape {confshape.__version__}\n"
    user.call("examples", "quickstart", "trial-function")
    assert (user.folder / "trial-function" / "svm.py").exists()
    result = user.json("run", "quickstart.yaml", "--set", "epochs=6", "--set", "repeats=1")
    assert result["trials"][result["best"]]["metrics"]["test/error"] < 0.06
    assert len(user.runs("quickstart")[1]) == 6
    user.call("report", "quickstart")
