"""What goes to a cluster and what comes back, with a second home standing in for the cluster."""

import gzip
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from unittest.mock import create_autospec
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file, save_file

import confshape
from confshape import InputError, SweepError
from confshape.home import Home
from confshape.results.terminal import plain_console
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.loading import load, read
from confshape.sweep.file.source import Source
from confshape.sweep.remote import bundle, download_client, download_server, uploads
from confshape.sweep.remote.addresses import Destination, parse_jobs_address

SWEEP = {
    "name": "far",
    "data": {"train": "digits", "classes": [1, 7, 9]},
    "parameters": {"model": "pairwise", "network": "softmax", "epochs": {"values": [1, 2]}},
}
MORE = {"parameters.epochs": {"values": [1, 2, 3]}}


@pytest.fixture
def homes(local, tmp_path, monkeypatch):
    # Nothing is logged to a server from this side.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    remote_home, local_home = Home(tmp_path / "there"), Home(tmp_path / "here")
    confshape.run(SWEEP, home=remote_home.path)
    return remote_home, local_home


def fetch(
    remote_home, local_home, edit_manifest=lambda manifest: None, name="far", edit_archive=None, files=()
):
    """Fetch through real archives. `files` adds or replaces members, and `edit_archive` edits the bytes."""

    def download_archive(excluded_paths, output_path):
        download_server.write_download_archive(remote_home, name, excluded_paths, output_path)
        with tarfile.open(output_path) as archive:
            contents = {member.name: archive.extractfile(member).read() for member in archive}
        manifest = json.loads(contents["manifest.json"])
        edit_manifest(manifest)
        if files:
            manifest["files"] += files
        contents |= {"manifest.json": json.dumps(manifest).encode(), **dict(files)}
        with tarfile.open(output_path, "w") as archive:
            for member_name, content in contents.items():
                member = tarfile.TarInfo(member_name)
                if isinstance(content, str):
                    member.type = tarfile.SYMTYPE
                    member.linkname = content
                    archive.addfile(member)
                else:
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        if edit_archive:
            output_path.write_bytes(edit_archive(output_path.read_bytes()))

    destination = Destination("http://head:8265", ".")
    return download_client.download_sweep(
        download_archive, local_home, name, destination, plain_console(stderr=True)
    )


def stored(home):
    paths = [*home.path.glob("networks/*/*"), *home.path.glob("documents/*/*")]
    return {path.relative_to(home.path): path.read_bytes() for path in paths}


def test_a_fetch_in_many_archives_brings_this_sweep_and_a_later_one_only_what_is_new(homes, monkeypatch):
    remote_home, local_home = homes
    own, sent = stored(remote_home), []
    confshape.run(SWEEP, {"name": "other", "seed": 1}, home=remote_home.path)
    monkeypatch.setattr(download_server, "MAX_ARCHIVE_BYTES", 5000)
    result = fetch(remote_home, local_home, lambda manifest: sent.append(list(manifest["files"])))
    assert result.to_json() == confshape.show("far", home=remote_home.path).to_json()
    assert stored(local_home) == own
    assert len(sent) > 2
    assert sum(map(len, sent)) == len(own)
    assert (
        confshape.pick("far", home=local_home.path).metrics
        == confshape.pick("far", home=remote_home.path).metrics
    )

    confshape.run(SWEEP, MORE, home=remote_home.path)
    sent.clear()
    assert len(fetch(remote_home, local_home, lambda manifest: sent.extend(manifest["files"])).trials) == 3
    assert len(sent) == len(stored(local_home)) - len(own)


def test_a_fetch_logs_the_limits_and_once_the_sweep_has_ended_its_summary(homes, monkeypatch):
    remote_home, local_home = homes
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    tracker = create_autospec(download_client.Tracker)
    tracker.return_value.close.return_value, tracker.return_value.problem = 0, None
    monkeypatch.setattr(download_client, "Tracker", tracker)
    confshape.run(SWEEP | {"name": "limited", "limits": {"actual": 1, "max": 0.9}}, home=remote_home.path)

    result = fetch(remote_home, local_home, name="limited")
    *_, limits, findings = tracker.call_args.args
    assert limits == [{"actual": "1", "max": 0.9}]
    assert findings().pick.trial == result.ranking[0].number

    fetch(remote_home, local_home, lambda manifest: manifest["header"].update(state="running"))
    assert tracker.call_args.args[-1] is None


def test_a_network_that_is_here_already_keeps_its_weights_and_gets_no_other_predictions(homes, capsys):
    remote_home, local_home = homes
    shutil.copytree(remote_home.path / "networks", local_home.path / "networks")
    other, same = [path for path in local_home.path.glob("networks/*/*") if path.name.count(".") == 1][:2]
    save_file({name: array + 1 for name, array in load_file(other).items()}, other)
    before = other.read_bytes()
    for network in (other, same):
        next(network.parent.glob(f"{network.stem}.*.safetensors")).unlink()
    fetch(remote_home, local_home)
    assert other.read_bytes() == before
    assert [len(list(each.parent.glob(f"{each.stem}.*"))) for each in (other, same)] == [1, 2]
    assert "its own version of 1 network" in capsys.readouterr().err


def test_local_results_are_never_overwritten(homes, tmp_path):
    remote_home, local_home = homes
    confshape.run(SWEEP, home=local_home.path)
    own = TrialLog.read_existing(local_home, "far").header
    with pytest.raises(InputError, match="is not the cluster's"):
        fetch(remote_home, local_home)
    assert TrialLog.read_existing(local_home, "far").header == own

    continued = Home(tmp_path / "continued")
    fetch(remote_home, continued)
    confshape.run(SWEEP, MORE, home=continued.path)
    with pytest.raises(InputError, match="would lose 1 trial"):
        fetch(remote_home, continued)

    original = TrialLog.read_existing(remote_home, "far").header
    assert fetch(remote_home, remote_home).state == "finished"
    assert TrialLog.read_existing(remote_home, "far").header == original


def test_invalid_response_leaves_no_sweep(homes, tmp_path):
    remote_home, local_home = homes
    weights_path = f"networks/aa/{'a' * 32}.safetensors"
    document_path = f"documents/aa/{'a' * 32}.json"
    content = b'{"content": 1}'
    for options in (
        {"files": {"../outside.json": content}},
        {"files": {str(tmp_path / "outside.json"): content}},
        {"files": {weights_path: content}},
        {"files": {document_path: content}},
        {"files": {document_path: "manifest.json"}},
        {"edit_archive": lambda archive: archive[: len(archive) // 2 - 10240]},
        {"edit_archive": gzip.compress},
        {"edit_manifest": lambda manifest: manifest["files"].append(document_path)},
        {"edit_manifest": lambda manifest: manifest["trials"][0]["repeats"][0].update(model="../../outside")},
        {"edit_manifest": lambda manifest: manifest["trials"][0].update(colour="red")},
        {"edit_manifest": lambda manifest: manifest["header"].update(name="other")},
        {"edit_manifest": lambda manifest: manifest.update(more=True)},
    ):
        shutil.rmtree(local_home.path, ignore_errors=True)
        with pytest.raises(SweepError, match="is damaged"):
            fetch(remote_home, local_home, **options)
        assert confshape.list_sweeps(home=local_home.path) == []
        assert not (tmp_path / "outside.json").exists()
        assert not (local_home.path / weights_path).exists()
        assert not (local_home.path / document_path).exists()
    with pytest.raises(InputError, match="Did you mean 'far'"):
        fetch(remote_home, local_home, name="farr")


def test_a_bundle_holds_what_the_sweep_reads_and_nothing_else(tmp_path, monkeypatch):
    folder, data = tmp_path / "project" / "sweeps", tmp_path / "data" / "USPS"
    folder.mkdir(parents=True)
    data.mkdir(parents=True)
    for path in (folder / ".env", folder.parent / "key.pem", data / "zip.train", data / "zip.test"):
        path.write_text("private")
    (folder.parent / "m.csv").write_text("1,0.5\n0,1\n")
    (folder / "s.yaml").write_text(
        "name: a  # private\ndata: {train: digits, classes: [1, 7], also_test: usps}\nmax_time: 2m\n"
        "parameters: {objective: confusion, user_matrix: ../m.csv, learning_rate: {values: [1e-3, 1]}}"
    )
    monkeypatch.setenv("CONFSHAPE_DATA", str(data.parent))
    definition = load(folder / "s.yaml", ["epochs=3"])
    with (
        bundle.create_job_archive(*bundle.build_sweep_request(definition, tmp_path)) as archive,
        ZipFile(archive) as zipped,
    ):
        zipped.extractall(tmp_path / "head")
        names = {name for name in zipped.namelist() if not name.startswith("confshape")}
    assert names == {"request.json", "files/m.csv", "data/usps/zip.test"}
    request = json.loads((tmp_path / "head" / "request.json").read_text())
    (there := tmp_path / "head" / request["folder"]).mkdir()
    arrived = read(Source.from_mapping(request["sweep"], there), ())
    assert arrived.spec == definition.spec
    assert arrived.resolver.matrices.files["../m.csv"].tolist() == [[1, 0.5], [0, 1]]

    with pytest.raises(InputError, match="relative to the sweep file"):
        bundle.build_sweep_request(
            load(folder / "s.yaml", {"user_matrix": str(folder.parent / "m.csv")}), tmp_path
        )


def test_a_bundle_holds_the_users_data_and_code_wherever_they_lie(tmp_path):
    elsewhere = tmp_path / "elsewhere"
    for folder in (tmp_path / "pets" / "cat", elsewhere):
        folder.mkdir(parents=True)
        for number in range(20):
            Image.new("L", (8, 8), number).save(folder / f"{number}.png")
    (tmp_path / "pets" / "dog").symlink_to(elsewhere)
    (tmp_path / "pets" / "owners.xlsx").write_text("private")
    (tmp_path / "mine.py").write_text("def train(parameters):\n    return 0")
    (tmp_path / "s.yaml").write_text(f"name: a\nfunction: mine:train\ndata: {{train: {tmp_path}/pets}}")
    definition = load(tmp_path / "s.yaml")
    with (
        bundle.create_job_archive(*bundle.build_sweep_request(definition, tmp_path)) as archive,
        ZipFile(archive) as zipped,
    ):
        zipped.extractall(tmp_path / "head")
        assert not [name for name in zipped.namelist() if name.endswith(".xlsx")]
    request = json.loads((tmp_path / "head" / "request.json").read_text())
    assert str(tmp_path / "pets") not in request["sweep"]["data"]["train"]
    arrived = read(Source.from_mapping(request["sweep"], tmp_path / "head" / request["folder"]), ())
    assert arrived.function.digest == definition.function.digest
    here, there = (each.load_data(tmp_path).sets["train"].fingerprint for each in (definition, arrived))
    assert here == there


@given(
    contents=st.lists(st.binary(max_size=3000), min_size=1, max_size=4), part_bytes=st.integers(3000, 20000)
)
def test_files_survive_splitting_into_parts(tmp_path_factory, contents, part_bytes):
    directory = tmp_path_factory.mktemp("parts")
    files = {f"files/é {index}": directory / f"{index}.bin" for index in range(len(contents))}
    for path, content in zip(files.values(), contents, strict=True):
        path.write_bytes(content)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(uploads, "MAX_PART_BYTES", part_bytes)
        part_paths = uploads.split_into_parts(files, directory)
        os.utime(directory / "0.bin", (0, 0))
        assert uploads.split_into_parts(files, directory) == part_paths
    cache = uploads.PartCache(Home(directory / "home"))
    for path in part_paths:
        assert path.stat().st_size <= part_bytes
        cache.add_part(path.read_bytes())
    cache.extract_files([path.name for path in part_paths], directory)
    assert [(directory / name).read_bytes() for name in files] == contents


def test_part_cache_removes_only_expired_parts_that_are_not_requested(tmp_path):
    cache = uploads.PartCache(Home(tmp_path))
    for content in (b"a", b"b", b"c"):
        cache.add_part(content)
    requested_path, expired_path, recent_path = (tmp_path / "uploads").iterdir()
    for path in (requested_path, expired_path):
        os.utime(path, (0, 0))
    assert cache.list_missing_parts([requested_path.name, "new"]) == ["new"]
    assert cache.list_missing_parts([]) == []
    assert set((tmp_path / "uploads").iterdir()) == {requested_path, recent_path}


def test_addresses(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "HTTPS://head:8265/")
    assert [parse_jobs_address(each) for each in (None, "auto", "head:6379")] == [
        "https://head:8265",
        None,
        None,
    ]
    with pytest.raises(InputError, match="no password") as raised:
        parse_jobs_address("http://me:hunter2@head:8265")
    assert "hunter2" not in str(raised.value)
    with pytest.raises(InputError, match="--address http://HEAD:8265"):
        confshape.submit(SWEEP, address="head:6379")


DRIVER = """
import os, platform, signal, sys
from pathlib import Path
from confshape.store.trial_log import TrialLog
from confshape.machine import terminate_like_interrupt

with terminate_like_interrupt(), TrialLog(Path(sys.argv[1])).open_for_writing("far") as trial_log:
    try:
        trial_log.update_header(state="running", driver={"host": platform.node(), "pid": os.getpid()})
        print(flush=True)
        signal.pause()
    except KeyboardInterrupt:
        trial_log.update_header(state="interrupted")
"""


def test_stop_signals_only_the_process_that_holds_the_sweep(homes):
    home, trial_log = homes[0].path, TrialLog.read_existing(homes[0], "far")
    assert confshape.follow("far", home=home).state == "finished"
    driver = subprocess.Popen([sys.executable, "-c", DRIVER, trial_log.directory], stdout=subprocess.PIPE)
    bystander = subprocess.Popen(["sleep", "600"])
    try:
        driver.stdout.readline()
        true = trial_log.read().header.driver
        for wrong, message in (({"host": "elsewhere"}, "on elsewhere"), ({"pid": bystander.pid}, "not held")):
            trial_log.update_header(driver=true | wrong)
            with pytest.raises(SweepError, match=message):
                confshape.stop("far", home=home)
        trial_log.update_header(driver=true)
        assert confshape.stop("far", home=home).state == "interrupted"
        assert driver.wait(60) == 0

        trial_log.update_header(state="running", driver=true | {"pid": bystander.pid})
        assert confshape.stop("far", home=home).state == "interrupted"
    finally:
        driver.kill()
        bystander.kill()
    assert bystander.wait() == -signal.SIGKILL
