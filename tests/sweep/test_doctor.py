"""Each examination's logic, in this process."""

import errno
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import save

from confshape.data.files import File
from confshape.execution.ray_tune.node_probe import NodeProbeResult
from confshape.home import Home, write_atomically
from confshape.sweep.doctor import cluster, devices, examination, exercise, node, storage, tracking
from confshape.training import forward


@pytest.fixture(scope="module")
def changes():
    threads, tf32 = torch.get_num_threads(), torch.backends.cudnn.allow_tf32
    yield exercise.train("cpu")
    torch.set_num_threads(threads)
    torch.backends.cudnn.allow_tf32 = tf32


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFSHAPE_HOME", str(tmp_path / "new" / "home"))
    monkeypatch.setattr(File, "_download", lambda *arguments: pytest.fail("It must not download."))
    return Home.find()


@pytest.mark.parametrize(
    ("factor", "status"), [(1, "ok"), (1.001, "ok"), (1.05, "problem"), (0, "problem"), (np.nan, "problem")]
)
def test_one_wrong_network_is_noticed(changes, factor, status):
    assert exercise.judge("CPU", [*changes[:-1], changes[-1] * factor]).status == status


def test_a_faulty_operation_is_noticed(changes, monkeypatch):
    dense = forward.dense
    monkeypatch.setattr(forward, "dense", lambda x, weight, bias: dense(x, weight * 1.03, bias))
    assert exercise.judge("CPU", exercise.train("cpu")).status == "problem"


@pytest.mark.parametrize(
    ("listing", "cuda", "visible", "status", "words"),
    [
        (None, None, "0", "ok", "no NVIDIA GPU"),
        ("GPU 0: NVIDIA L4", None, "0", "problem", "was built without CUDA"),
        ("GPU 0: NVIDIA L4", "13.0", "0", "problem", "cannot start its CUDA 13.0"),
        ("GPU 0: NVIDIA L4", "13.0", "", "warning", "hides 1 GPU"),
        ("NVIDIA-SMI has failed", "13.0", "0", "warning", "has failed"),
    ],
)
def test_a_gpu_that_torch_cannot_use(listing, cuda, visible, status, words, tmp_path, monkeypatch):
    if listing:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {listing}")
        (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    finding = devices.explain_missing_gpu()
    assert (finding.status, words in finding.message) == (status, True)


def test_nodes_are_compared_with_this_machine(changes):
    answer = node.Answer("CPU", node.versions() | {"torch": "2.0.0"}, changes)
    trained, versions = cluster.judge_visit(NodeProbeResult("a", "cpu", answer))
    assert (trained.status, versions.status) == ("ok", "warning")
    assert versions.message == f"Node a has torch 2.0.0 (here {node.versions()['torch']})."
    silent = [
        NodeProbeResult("a", "cuda", error=TimeoutError(), started=started) for started in (False, True)
    ]
    assert [each.status for visit in silent for each in cluster.judge_visit(visit)] == ["warning", "problem"]


class Jobs(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["authorization"] == "Bearer right" else 403)
        self.end_headers()
        self.wfile.write(b'{"ray_version": "2.61.0"}')


def test_a_jobs_server_is_asked_with_the_token(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Jobs) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"http://127.0.0.1:{server.server_port}"
        found = [cluster.examine_jobs(address, {"authorization": f"Bearer {t}"}) for t in ("right", "wrong")]
        server.shutdown()
    assert "answers, with Ray 2.61.0" in found[0].message
    assert (found[1].status, "get-auth-token" in found[1].fix) == ("problem", True)
    assert "Connection refused" in cluster.examine_jobs(address, {}).message


@pytest.mark.parametrize(("free", "status"), [(10**6, "problem"), (10**8, "warning"), (10**10, "ok")])
def test_free_space(free, status, home, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert storage.examine_disk(home).status == status
    assert list(tmp_path.iterdir()) == []


def test_a_home_that_cannot_be_written(home, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    assert "Not a directory" in storage.examine_disk(Home(tmp_path / "file" / "home")).message

    def refuse(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    # Permissions would not stop root.
    monkeypatch.setattr(storage, "write_atomically", refuse)
    finding = storage.examine_disk(home)
    assert (finding.status, "Read-only" in finding.message) == ("problem", True)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("sweeps/a/sweep.json", json.dumps({"format": 99}).encode(), "has format 99"),
        ("documents/ab/abc.json", json.dumps({"format": 99}).encode(), "has format 99"),
        ("networks/ab/abc.safetensors", save({}, {"format": "99"}), "has format 99"),
        ("networks/ab/abc.safetensors", b"cut", "cannot be read"),
    ],
    ids=["sweep", "document", "network", "damaged"],
)
def test_stored_files_that_cannot_be_read(name, content, words, home):
    write_atomically(home.path / name, content)
    [finding] = storage.examine_formats(home)
    assert (finding.status, name in finding.message, words in finding.message) == ("problem", True, True)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("elsewhere", "not a folder"),
        ("data/train-images-idx3-ubyte", "holds no built-in data set"),
        ("data/usps/zip.train", "usps lacks usps.t.bz2"),
        ("data/Semeion/semeion.data", "semeion cannot be read"),
    ],
)
def test_faults_of_the_data_folder(file, words, home, tmp_path, monkeypatch):
    write_atomically(tmp_path / file, b"1 2 3\n")
    monkeypatch.setenv("CONFSHAPE_DATA", str(tmp_path / "data"))
    [finding] = storage.examine_data(home)
    assert (finding.status, words in finding.message) == ("problem", True)


def test_a_damaged_database(home):
    assert [each.status for each in tracking.examine()] == ["ok"]
    assert not home.path.exists()
    write_atomically(home.path / "mlflow.db", b"not a database" * 100)
    [finding] = tracking.examine()
    assert (finding.status, "not a database" in finding.message) == ("problem", True)


def test_an_examination_that_hangs_or_crashes_is_a_finding(home, monkeypatch):
    monkeypatch.setattr(examination, "AREAS", {"devices": (0, "Wait."), "unknown": (120, "Mend it.")})
    late, crashed = examination.diagnose(home, None).problems
    assert late.message == "The examination did not finish in 0 seconds."
    assert "status 1: ModuleNotFoundError" in crashed.message
