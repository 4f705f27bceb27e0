import bz2
import gzip
import hashlib
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from sklearn.datasets import load_digits

from confshape.data.builtin import BUILTIN
from confshape.data.builtin.published import Published
from confshape.data.builtin.readers import read_digits
from confshape.errors import InputError, SweepError

Y = np.arange(10)
PIXELS = np.random.default_rng(0).integers(0, 256, (10, 28, 28), dtype=np.uint8)
SMALL = PIXELS[:, :16, :16].reshape(10, 256)


def tiny(name):
    """The built-in set, expecting one sample of each class."""
    source = BUILTIN[name]
    return replace(source, main=Published(source.main.files, (1,) * 10))


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def text(rows, newline="\n"):
    return "".join(" ".join(map(str, row)) + " " + newline for row in rows).encode()


def esl_rows():
    return [[f"{y:.4f}", *(f"{v / 127.5 - 1:.3f}" for v in x)] for x, y in zip(SMALL, Y, strict=True)]


def libsvm_rows():
    return [
        [y + 1, *(f"{i}:{v / 127.5 - 1:.6f}" for i, v in enumerate(x, 1))]
        for x, y in zip(SMALL, Y, strict=True)
    ]


def semeion_rows():
    return [[*(f"{v // 128}.0000" for v in x), *(1 * (y == Y))] for x, y in zip(SMALL, Y, strict=True)]


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFSHAPE_DATA", str(tmp_path / "my data [é]"))

    def write(name, content):
        path = tmp_path / "my data [é]" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)

    return write


@pytest.mark.parametrize(
    ("pattern", "pack"),
    [
        ("mnist/train-{}-idx{}-ubyte.gz", gzip.compress),
        ("mnist/train-{}-idx{}-ubyte.gz", bytes),
        ("MNIST/raw/train-{}-idx{}-ubyte", bytes),
        ("mnist/MNIST/raw/train-{}-idx{}-ubyte.gz", gzip.compress),
        ("mnist/train-{}.idx{}-ubyte", bytes),
        ("mnist/train-{0}-idx{1}-ubyte/train-{0}-idx{1}-ubyte", bytes),
    ],
)
def test_mnist_is_read_as_people_keep_it(put, tmp_path, pattern, pack):
    put(pattern.format("images", 3), pack(idx(PIXELS)))
    put(pattern.format("labels", 1), pack(idx(Y)))
    data = tiny("mnist").load("train", tmp_path)
    assert np.array_equal(data.x, PIXELS[:, None])
    assert data.y.tolist() == Y.tolist()
    assert data.x.flags.writeable


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("zip.train.gz", gzip.compress(text(esl_rows()))),
        ("zip.train", b"\xef\xbb\xbf" + text(esl_rows(), "\r\n") + b"\r\n"),
        ("usps.bz2", bz2.compress(text(libsvm_rows()))),
        ("usps", text(libsvm_rows())),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_form_of_usps_gives_the_same_digits(put, tmp_path, name, content):
    put(f"usps/{name}", content)
    data = tiny("usps").load("train", tmp_path)
    assert np.array_equal(data.x, SMALL.reshape(10, 1, 16, 16))
    assert data.y.tolist() == Y.tolist()


def test_semeion_as_published(put, tmp_path):
    put("semeion/semeion.data", text(semeion_rows(), "\r\n"))
    data = tiny("semeion").load_independent(tmp_path)
    assert np.array_equal(data.x.reshape(10, 256), SMALL // 128 * 255)
    assert data.y.tolist() == Y.tolist()


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (gzip.compress(idx(PIXELS))[:-50], Y, "images-idx3-ubyte: the file is truncated"),
        (idx(PIXELS)[:1000], Y, "images-idx3-ubyte, byte 1,000: the file is truncated"),
        (idx(PIXELS)[:6], Y, "byte 6: the file is truncated inside its header"),
        (b"<!DOCTYPE html>", Y, "byte 0: not an IDX file.*DOCTYPE"),
        (idx(PIXELS[:, :16]), Y, "header: the shape is 10 x 16 x 28, not samples x 28 x 28"),
        (idx(PIXELS[:9]), Y, "9 images, but .*labels-idx1-ubyte has 10 labels"),
        (idx(PIXELS), Y + 1, "labels-idx1-ubyte, sample 10: the label 10 is not a digit"),
        (idx(PIXELS), Y // 2, "labels-idx1-ubyte: the file is incomplete, or is not this part of mnist"),
    ],
    ids=range(8),
)
def test_wrong_mnist_files_are_explained(put, tmp_path, images, labels, message):
    put("mnist/train-images-idx3-ubyte", images)
    put("mnist/train-labels-idx1-ubyte", idx(labels))
    with pytest.raises(InputError, match=message):
        tiny("mnist").load("train", tmp_path)


@pytest.mark.parametrize(
    ("name", "rows", "column", "value", "message"),
    [
        ("usps/zip.train", esl_rows, 5, "", "expected 257 numbers separated by spaces, found 256"),
        ("usps/zip.train", esl_rows, 5, "x", "could not convert.*'x'"),
        ("usps/zip.train", esl_rows, 5, "nan", "pixels must lie between -1 and 1"),
        ("usps/zip.train", esl_rows, 0, "2.5", "the label must be a whole number from 0 to 9"),
        ("usps/usps", libsvm_rows, 0, "0", "the label must be a whole number from 1 to 10"),
        ("usps/usps", libsvm_rows, 5, "300:1", "expected index:value.*'300:1'"),
        ("semeion/semeion.data", semeion_rows, 0, "2", "every number must be 0 or 1"),
        ("semeion/semeion.data", semeion_rows, -1, "1", "exactly one of the last ten"),
    ],
)
def test_wrong_text_files_name_the_line(put, tmp_path, name, rows, column, value, message):
    content = rows()
    content[2][column] = value
    put(name, b"\n" + text(content))
    with pytest.raises(InputError, match=f"{name}, line 4: {message}"):
        tiny(name.split("/")[0]).load("train", tmp_path)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Semeion on a server on loopback, behind a mirror that lacks it."""
    monkeypatch.delenv("CONFSHAPE_DATA", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    content = text(semeion_rows())
    (tmp_path / "semeion.data").write_bytes(content)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        source = tiny("semeion")
        file = replace(source.main.files[0], md5=hashlib.md5(content).hexdigest(), mirrors=(url + "no/", url))
        yield replace(source, main=replace(source.main, files=(file,)))
        server.shutdown()


def test_a_download_tries_each_mirror_and_is_kept(served, tmp_path):
    assert served.load_independent(tmp_path / "cache").y.tolist() == Y.tolist()
    (tmp_path / "semeion.data").unlink()
    assert served.load_independent(tmp_path / "cache").y.tolist() == Y.tolist()


def test_a_changed_download_is_refused_and_not_kept(served, tmp_path):
    (tmp_path / "semeion.data").write_bytes(b"<html>")
    with pytest.raises(SweepError, match=r"(?s)answered 404.*checksum.*set CONFSHAPE_DATA"):
        served.load_independent(tmp_path / "cache")
    assert not list((tmp_path / "cache" / "semeion").iterdir())


@pytest.mark.parametrize("name", ["digits", "mnist", "usps", "semeion"])
def test_descriptions_match_the_real_sets(name, request, tmp_path):
    if name != "digits":
        request.getfixturevalue("real_data")
    source = BUILTIN[name]
    train, test = source.load("train", tmp_path), source.load("test", tmp_path)
    assert tuple(np.bincount(train.y)) == source.counts
    assert len(test) == {"digits": 359, "mnist": 10_000, "usps": 2007, "semeion": 319}[name]
    assert train.x.shape[1:] == test.x.shape[1:] == source.shape
    assert (train.x.dtype, train.x.min(), train.x.max()) == (np.uint8, 0, 255)


def test_describing_the_sets_imports_nothing_slow():
    slow = {"sklearn", "scipy", "PIL", "pooch", "pyarrow", "pandas"}
    code = f"import sys, confshape.data.splits; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_fashion_mnist_is_found_where_torchvision_keeps_it(put, tmp_path):
    put("FashionMNIST/raw/train-images-idx3-ubyte", idx(PIXELS))
    put("FashionMNIST/raw/train-labels-idx1-ubyte", idx(Y))
    data = tiny("fashion-mnist").load("train", tmp_path)
    assert np.array_equal(data.x, PIXELS[:, None])
    assert data.labels[data.y[9]] == "Ankle boot"


def test_cifar10_is_downloaded_in_its_binary_form(served, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (20, 3, 32, 32), dtype=np.uint8)
    records = np.column_stack([np.tile(Y, 2).astype(np.uint8), images.reshape(20, -1)])
    batches = {"data_batch_2": records[5:10], "test_batch": records[10:], "data_batch_1": records[:5]}
    with tarfile.open(path := tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, rows in batches.items():
            rows.tofile(tmp_path / name)
            archive.add(tmp_path / name, f"cifar-10-batches-bin/{name}.bin")
    source, mirrors = BUILTIN["cifar10"], served.main.files[0].mirrors
    file = replace(source.main.files[0], md5=hashlib.md5(path.read_bytes()).hexdigest(), mirrors=mirrors)
    main, test = (replace(part, files=(file,), counts=(1,) * 10) for part in (source.main, source.test))
    for part, expected in (("train", images[:10]), ("test", images[10:])):
        data = replace(source, main=main, test=test).load(part, tmp_path / "cache")
        assert np.array_equal(data.x, expected)
        assert data.y.tolist() == Y.tolist()


def test_read_digits_equals_load_digits():
    expected = load_digits()
    x, y = read_digits()
    assert np.array_equal(np.rint(x / 255 * 16).reshape(-1, 64), expected.data)
    assert np.array_equal(y, expected.target)
    assert y.dtype == expected.target.dtype
