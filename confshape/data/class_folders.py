"""A folder that holds a folder of images for each class."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from confshape.data import listing
from confshape.data.images import pictures
from confshape.data.labelled import Labelled
from confshape.data.names import Coded
from confshape.errors import InputError

_SPLIT_FOLDER = re.compile(
    r"([a-z0-9]+[\W_])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|holdout|pred)"
    r"[\W_]?(set|data|images|imgs|split)?[\W_]?\d*",
    re.IGNORECASE,
)
# Files that people keep beside their images, and that are no samples.
_NOTES = (".txt", ".md", ".csv", ".tsv", ".json", ".xml", ".yaml", ".yml", ".db", ".ini", ".xlsx", ".py")


def read_class_folders(root: Path) -> Labelled:
    files = class_files(root)
    paths = [path for each in files.values() for path in each]
    classes = Coded.merged(files, np.repeat(np.arange(len(files)), [len(each) for each in files.values()]))
    return Labelled(
        str(root),
        pictures.Pictures(paths),
        classes,
        lambda group: _groups(root, paths, group),
        notes=tuple(_passed_over(root, files)),
    )


def class_files(root: Path) -> dict[str, list[Path]]:
    entries = listing.visible(root)
    for path in (Path(entry.path) for entry in entries if not entry.is_dir()):
        if path.suffix.lower() in pictures.LISTED:
            raise InputError(f"{path}: it has no class. Put each image in a folder named after its class.")
    found = {entry.name: listing.search(entry.path, pictures.LISTED) for entry in entries if entry.is_dir()}
    if not (files := {name: paths for name, paths in found.items() if paths}):
        raise InputError(
            f"{root}: it holds no images. It needs a folder of images for each class. "
            "For a table, name its file."
        )
    if _are_splits(root, files):
        raise InputError(
            f"{root}: its folders ({', '.join(files)}) are splits, not classes. "
            f"Name each on its own, such as {root / max(files, key=lambda name: len(files[name]))}."
        )
    return files


def _are_splits(root: Path, files: dict[str, list[Path]]) -> bool:
    """By their names; or, among other names, by one for training that holds folders of its own."""
    named = [name for name in files if _SPLIT_FOLDER.fullmatch(name)]
    nested = [name.lower() for name in named if all(path.parent != root / name for path in files[name])]
    return len(named) == len(files) or (len(nested) > 1 and any("train" in name for name in nested))


def _passed_over(root: Path, files: dict[str, list[Path]]) -> Iterator[str]:
    """A note for each folder with files of unknown kinds. A class that has no others is refused."""
    for folder in (entry for entry in listing.visible(root) if entry.is_dir()):
        kinds = {entry.path: Path(entry.name).suffix.lower() for entry in listing.walk(folder.path)}
        others = [path for path, kind in kinds.items() if kind not in pictures.LISTED and kind not in _NOTES]
        if others and folder.name not in files:
            raise InputError(
                f"{others[0]}: this kind of file is not read, so the class {folder.name!r} has no images. "
                f"Convert them to PNG, or move the folder out of {root}."
            )
        if others:
            yield f"Files of unknown kinds are not read: {len(others):,} in {folder.path}, as {others[0]}."
        elif folder.name not in files:
            yield f"{folder.path} holds no images, so it is no class."


def _groups(root: Path, paths: Sequence[Path], group: str) -> Coded:
    """By the folder below the class's, or by what a pattern captures of the path from there on."""
    try:
        pattern = re.compile("^([^/]+)/" if group == "folder" else group)
    except re.error as error:
        raise InputError(f"`group` must be `folder` or a regular expression: {error}.") from None
    if pattern.groups != 1:
        raise InputError(
            "For images, `group` is `folder`, where each class has a folder for each group; or a regular "
            f"expression that captures the group from a file's name, such as '^(.+)_'. Got {group!r}."
        )
    found = (pattern.search("/".join(path.parts[len(root.parts) + 1 :])) for path in paths)
    return Coded.of(np.array([(each[1] or "") if each else "" for each in found]))
