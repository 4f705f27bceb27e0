import bz2
import csv
import gzip
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import dump_svmlight_file, load_digits

from confshape.data import formats, sources, unpacking
from confshape.data.memory import keep
from confshape.data.splits import local_files, outline, prepare, split_name
from confshape.data.survey import survey
from confshape.errors import InputError

DIGITS = load_digits()
# Sorted by class, as a folder per class has them.
ROWS = np.argsort(DIGITS.target[:200], kind="stable")
X = np.rint(DIGITS.images[ROWS] * (255 / 16)).astype(np.uint8)
FLAT, Y = X.reshape(-1, 64), DIGITS.target[ROWS]
FRAME = pd.DataFrame(FLAT, columns=[f"p{n}" for n in range(64)]).assign(label=Y)


def hashes(path, **arguments):
    made = prepare(train=str(path), cache=Path(), **arguments)
    return {split: data.fingerprint for split, data in made.sets.items()}


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )


def as_idx(path, part="train"):
    path.mkdir(exist_ok=True)
    (path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(X)))
    (path / f"{part}-labels.idx1-ubyte").write_bytes(idx(Y))


def as_folders(path):
    for number, (image, label) in enumerate(zip(X, Y, strict=True)):
        (path / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path / str(label) / f"{number:03}.{('PNG', 'bmp', 'tif')[number % 3]}")
    for stray in (".DS_Store", "README.txt", "0/._000.PNG", "0/Thumbs.db"):
        (path / stray).write_text("no image")


def as_arff(path):
    head = "% Digits\n@RELATION digits\n\n" + "".join(f"@attribute p{n} NUMERIC\n" for n in range(64))
    head += "@attribute 'the class' {9, 8,7,6,5,4,3,2,1,0}\n@DATA\n% rows\n"
    path.write_bytes(gzip.compress((head + FRAME.to_csv(index=False, header=False)).encode()))


def as_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("__MACOSX/._a.csv", "")
        archive.writestr("a.csv", FRAME.to_csv(index=False))


def as_libsvm(path):
    with bz2.open(path, "wb") as file:
        dump_svmlight_file(FLAT * 1.0, Y, file, zero_based=False)


TABLES = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "indexed.CSV": FRAME.to_csv,
    "a.tsv.xz": lambda path: path.write_bytes(lzma.compress(FRAME.to_csv(sep="\t", index=False).encode())),
    "quoted.txt": lambda path: FRAME.to_csv(path, sep=";", index=False, quoting=csv.QUOTE_ALL),
    "a.csv.zip": as_zip,
    "a.parquet": lambda path: FRAME.set_index(ROWS).to_parquet(path),
    "a.arff.gz": as_arff,
    "digits.bz2": as_libsvm,
    "flat.npz": lambda path: np.savez(path, X=FLAT.astype(float), y=Y * 1.0),
}
IMAGES = {
    "folders": as_folders,
    "idx": as_idx,
    "unit.npz": lambda path: np.savez_compressed(path, x=X[..., None] / 255, y=Y.astype("S")),
    "standardised.npz": lambda path: np.savez(path, x=(X[:, None] / 255 - 0.13) / 0.31, y=Y),
    "sixteenths.npz": lambda path: np.savez(path, x=DIGITS.images[ROWS], y=Y),
}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return {"images": hashes(keep((X, Y), folder)), "table": hashes(keep((FLAT, Y), folder))}


@pytest.mark.parametrize("name", TABLES | IMAGES)
def test_every_format_gives_the_same_arrays_and_labels(tmp_path, expected, name):
    (TABLES | IMAGES)[name](tmp_path / name)
    if name in TABLES:
        assert hashes(tmp_path / name, size=[8, 8]) == expected["images"]
    if name != "digits.bz2":
        assert hashes(tmp_path / name) == expected["table" if name in TABLES else "images"]


def test_a_file_is_split_exactly_as_the_built_in_set(tmp_path):
    assert hashes(keep((DIGITS.images, DIGITS.target), tmp_path)) == hashes("digits")


class Pictures:
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return Image.fromarray(X[index]), int(Y[index])


def test_data_from_python_is_kept_under_its_hash(tmp_path, expected):
    import torch

    tensors = torch.utils.data.TensorDataset(torch.tensor(X)[:, None] / 255, torch.tensor(Y))
    assert hashes(keep(tensors, tmp_path)) == expected["images"]
    assert (
        keep(Pictures(), tmp_path) == keep((list(X), pd.Series(Y)), tmp_path) != keep((X, Y[::-1]), tmp_path)
    )
    for given in (FRAME, (FRAME.drop(columns="label"), Y), (pd.DataFrame(FLAT), list(Y))):
        assert hashes(keep(given, tmp_path)) == expected["table"]
    assert keep(FRAME, tmp_path) == keep(FRAME.copy(), tmp_path) != keep(FRAME.assign(p9=0), tmp_path)
    assert survey(keep((X, Y, ROWS // 10), tmp_path).name, tmp_path).groups == ("group",)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ((X, Y[1:]), "200 samples, but y has 199"),
        (([X[0], X[0, 1:]], [1, 2]), r"Sample 1 has the shape \(7, 8\)"),
        ((FRAME, Y), "has a column called 'label'"),
        (X, "Data from Python is"),
        (7, "Data from Python is"),
        ((), "this has 0 parts"),
    ],
)
def test_bad_data_from_python_is_refused(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        keep(given, tmp_path)


def test_formats_with_a_test_part_keep_it(tmp_path):
    as_idx(tmp_path / "idx"), as_idx(tmp_path / "idx", "t10k")
    np.savez(tmp_path / "keras.npz", x_train=X, y_train=Y, x_test=X, y_test=Y)
    for name in ("idx", "keras.npz"):
        made = prepare(train=name, folder=tmp_path, validation=0, cache=Path()).sets
        assert np.array_equal(made["train"].x[:, 0], X) and np.array_equal(made["test"].x[:, 0], X)
        assert survey(name, tmp_path).has_test


def test_own_and_built_in_sets_score_each_other(tmp_path):
    as_arff(tmp_path / "theirs.arff.gz")
    made = prepare(train="digits", also_test=["theirs.arff.gz"], folder=tmp_path, cache=Path()).sets
    assert np.array_equal(made["theirs"].x[:, 0], X)
    made = prepare(train=str(keep((X, Y), tmp_path)), test="digits", size=[12, 10], cache=Path()).sets
    assert made["test"].x.shape == (1797, 1, 12, 10)


def test_a_file_is_read_once_until_it_changes_and_is_then_let_go(tmp_path, monkeypatch):
    reads = []
    monkeypatch.setattr(
        sources, "read_labelled", lambda *given: reads.append(1) or formats.read_labelled(*given)
    )
    FRAME.to_csv(path := tmp_path / "a.csv")
    outline(train=str(path), validation=0), outline(train=str(path), also_test=[str(path)])
    assert len(reads) == 1
    FRAME[Y < 3].to_csv(path)
    assert outline(train=str(path)).labels == ("0", "1", "2")
    hashes(path), outline(train=str(path))
    assert len(reads) == 3


def test_names_of_splits_and_files(tmp_path):
    entries = ["usps", "a/Site B.CSV.gz", "clinic/test/", "test.csv", "../Oracle.npz"]
    assert [*map(split_name, entries)] == ["usps", "Site_B", "clinic-test", "also-test", "also-Oracle"]
    assert local_files("a.csv", None, ["usps", "b", "a.csv"], tmp_path) == [
        tmp_path / "a.csv",
        tmp_path / "b",
    ]
    with pytest.raises(InputError, match="both be scored as 'b'"):
        outline(train="digits", also_test=["a/b.csv", "b.npz"])
    (tmp_path / "patients.csv").touch()
    with pytest.raises(InputError, match=r"Did you mean 'patients\.csv'"):
        outline(train="patient.csv", folder=tmp_path)


@pytest.mark.parametrize(
    "name", ["a.tsv.xz", "a.csv.zip", "a.parquet", "a.arff.gz", "digits.bz2", "flat.npz"]
)
def test_truncated_files_are_refused(tmp_path, name):
    TABLES[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=f"{name}: .*(truncated|not a zip file)"):
        outline(train=str(path))


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.xz", "a.csv.zip"])
def test_decoded_bytes_are_limited(tmp_path, monkeypatch, name):
    TABLES[name](tmp_path / name)
    monkeypatch.setattr(unpacking, "MOST_BYTES", 30_000)
    with pytest.raises(InputError, match="limit of 30,000 bytes"):
        outline(train=name, folder=tmp_path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X, "y": Y.astype(object)}, "never loaded"),
        ({"x": X, "y": Y[1:]}, "200 samples, but y has 199"),
        ({"x": np.where(np.arange(200)[:, None, None] == 7, np.nan, X), "y": Y}, "index 7 holds NaN"),
        ({"x": X[..., None, None], "y": Y}, r"shape \(200, 8, 8, 1, 1\)"),
        ({"x": np.zeros((1001, 2)), "y": np.arange(1001)}, "1,001 classes.*limit is 1,000"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        outline(train="a.npz", folder=tmp_path)
