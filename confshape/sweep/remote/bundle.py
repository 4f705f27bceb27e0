"""What is uploaded with a job. Files are named one by one: the folder around a sweep may hold secrets."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path, PurePath
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from confshape.data.builtin import BUILTIN
from confshape.data.splits import local_files
from confshape.errors import InputError
from confshape.home import digest
from confshape.machine import PACKAGE
from confshape.sweep.file.definition import Definition
from confshape.sweep.remote.protocol import DATA_DIRECTORY, REQUEST_FILE

# Local files, by their path in the job's working directory.
Files = dict[str, Path]


def build_sweep_request(definition: Definition, download_directory: Path) -> tuple[dict[str, Any], Files]:
    """Return the request that runs `definition` on a head node, and the files that it reads.

    Args:
        definition: The sweep, with its overrides applied.
        download_directory: Where missing built-in data sets are downloaded to.

    Raises:
        InputError: If a file is named by a path that cannot be reproduced on the cluster.
    """
    sweep = definition.to_json()
    user_datasets = [name for name in _list_dataset_names(definition) if name not in BUILTIN]
    remote_paths = {name: _check_relative_path(name) for name in definition.files()}
    remote_paths |= {name: _get_remote_data_path(name) for name in user_datasets}
    # The base directory is deep enough for every `..` to stay inside the working directory.
    depth = max((path.parts.count("..") for path in remote_paths.values()), default=0)
    base_directory = PurePath("files", *["sweep"] * depth)
    files = _locate_builtin_files(definition, download_directory)
    for name, remote_path in remote_paths.items():
        local_path = definition.folder / Path(name).expanduser()
        for file in local_files(name, None, (), definition.folder) if name in user_datasets else [local_path]:
            remote_file = os.path.normpath(base_directory / remote_path / os.path.relpath(file, local_path))
            files[PurePath(remote_file).as_posix()] = file
    if new_names := {name: remote_paths[name].as_posix() for name in user_datasets if _is_absolute(name)}:
        data = sweep["data"]
        data |= {key: new_names.get(data[key], data[key]) for key in ("train", "test") if key in data}
        data["also_test"] = [new_names.get(name, name) for name in data.get("also_test", ())]
    return {"sweep": sweep, "folder": base_directory.as_posix()}, files


@contextmanager
def create_job_archive(request: Mapping[str, Any], files: Files) -> Iterator[Path]:
    """Yield a temporary zip file of the package, `request` and `files`. Equal content gives equal bytes."""
    package_files = {
        path.relative_to(PACKAGE.parent).as_posix(): path
        for path in PACKAGE.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    package_version = version("confshape")
    # Trials record the version, which a cluster that has not installed the package could not look up.
    metadata = f"Metadata-Version: 2.1\nName: confshape\nVersion: {package_version}\n"
    texts = {REQUEST_FILE: json.dumps(request), f"confshape-{package_version}.dist-info/METADATA": metadata}
    with tempfile.TemporaryDirectory() as directory:
        archive_path = Path(directory, "job.zip")
        with ZipFile(archive_path, "w") as archive:
            for name, source in sorted((package_files | files | texts).items()):
                content = source.read_bytes() if isinstance(source, Path) else source
                archive.writestr(ZipInfo(name), content, ZIP_DEFLATED, compresslevel=1)
        yield archive_path


def _check_relative_path(name: str) -> PurePath:
    path = PurePath(name)
    if _is_absolute(name) or PurePath(os.path.normpath(name)) != path:
        raise InputError(
            f"{name}: to be uploaded to a cluster, a file needs a direct path relative to the sweep file."
        )
    return path


def _get_remote_data_path(name: str) -> PurePath:
    """Keep the last two components of an absolute path, because a split can be named after them."""
    if _is_absolute(name):
        return PurePath("data", digest(name), *PurePath(name).parts[1:][-2:])
    return _check_relative_path(name)


def _is_absolute(name: str) -> bool:
    return bool(PurePath(name).anchor) or name.startswith("~")


def _list_dataset_names(definition: Definition) -> list[str]:
    """Return the training set's name, followed by those of the test sets."""
    data = definition.spec.data
    return [data.train, data.test or data.train, *data.also_test] if data else []


def _locate_builtin_files(definition: Definition, download_directory: Path) -> Files:
    files = {}
    for index, name in enumerate(_list_dataset_names(definition)):
        if dataset := BUILTIN.get(name):
            for file in (dataset.test if index > 0 and dataset.test else dataset.main).files:
                path = file.locate(download_directory)
                files[f"{DATA_DIRECTORY}/{file.set_name}/{path.name}"] = path
    return files
