"""Reads labelled data from a user's file or folder, in whichever format it has."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from confshape.data import array_files, listing
from confshape.data.class_folders import class_files, read_class_folders
from confshape.data.idx import read_idx_pair
from confshape.data.images import pictures
from confshape.data.labelled import Labelled, names_in
from confshape.data.names import Coded
from confshape.data.tables.files import read_table, suffix_of
from confshape.data.unpacking import plain_name
from confshape.errors import InputError

_IDX = re.compile(r"(?:.*-)?(train|t10k|test)-(images|labels)[-.]idx\d-ubyte")
_VALIDATION_ARRAYS = {"x_val", "x_valid", "x_validation"}


def is_table(path: Path) -> bool:
    return not (path.is_dir() or suffix_of(path) in array_files.SUFFIXES | pictures.LISTED)


def read_labelled(path: Path, label: str | None) -> Labelled:
    if is_table(path):
        return Labelled.from_sheet(read_table(path, [label or "label"]), label)
    if path.is_dir():
        return _idx_folder(path) or read_class_folders(path)
    if suffix_of(path) != ".npz":
        raise InputError(f"{path}: it has no labels. Give a folder per class, or a .npz file with x and y.")
    return _archive(path, label)


def files_read(path: Path) -> list[Path]:
    """The files that `read_labelled` takes its samples from, and no other."""
    if not path.is_dir():
        return [path]
    return list(_idx_files(path).values()) or [file for each in class_files(path).values() for file in each]


def _archive(path: Path, label: str | None) -> Labelled:
    names, y = array_files.names_in(path), label or "y"
    # A sweep of several formats has one `label`, and `label` is what it is by default.
    y = "y" if y == "label" and not {"label", "label_train"} & names else y
    part = "_train" if "x" not in names and "x_train" in names else ""
    test = _arrays(path, "x_test", f"{y}_test") if "x_test" in names else None
    notes = tuple(
        f"The array {name} of {path} is not read: `validation` is a share of the training samples."
        for name in sorted(names & _VALIDATION_ARRAYS)
    )
    return replace(_arrays(path, f"x{part}", f"{y}{part}", test), notes=notes)


def _arrays(path: Path, x: str, y: str, test: Labelled | None = None) -> Labelled:
    def names(key: str) -> Coded:
        return names_in(array_files.read_member(path, key), f"{path}, {key}")

    classes = names(y)
    values = np.atleast_1d(array_files.read_member(path, x))
    return Labelled(f"{path}, {x}", values[:, None] if values.ndim == 1 else values, classes, names, test)


def _idx_folder(root: Path) -> Labelled | None:
    files = _idx_files(root)
    test = _idx_part(root, files, False, None)
    return _idx_part(root, files, True, test) or test


def _idx_files(root: Path) -> dict[tuple[bool, str], Path]:
    """Files named as MNIST's are, here or in torchvision's `raw`."""
    entries = listing.visible(root)
    if [entry.name for entry in entries if entry.name != "processed"] == ["raw"] and entries[-1].is_dir():
        entries = listing.visible(entries[-1].path)
    files: dict[tuple[bool, str], Path] = {}
    for entry in entries:
        if entry.is_file() and (found := _IDX.fullmatch(plain_name(entry.name))):
            path = files.setdefault((found[1] == "train", found[2]), Path(entry.path))
            if plain_name(path.name).replace(".", "-") != found[0].replace(".", "-"):
                raise InputError(f"{root}: it holds both {path.name} and {entry.name}. Keep one set there.")
    return files


def _idx_part(
    root: Path, files: dict[tuple[bool, str], Path], is_training: bool, test: Labelled | None
) -> Labelled | None:
    images, labels = (files.get((is_training, kind)) for kind in ("images", "labels"))
    if images and labels:
        x, y = read_idx_pair(images, labels)
        return Labelled(str(images), x[:, None], Coded.of(y), test=test)
    if lone := images or labels:
        raise InputError(f"{root}: {lone.name} has no file of {'labels' if images else 'images'} beside it.")
    return None
