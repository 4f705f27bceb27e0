"""A first sweep file for a data set, written after a look at the data."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from confshape.data.builtin import BUILTIN
from confshape.data.splitting.drawing import TEST_SHARE, share_to_certify
from confshape.data.survey import Survey, survey
from confshape.errors import InputError
from confshape.home import Home, write_atomically
from confshape.methods.limits import samples_needed
from confshape.sweep.file.editor import json_schema
from confshape.sweep.file.loading import read
from confshape.sweep.file.source import Source

# With fewer samples, a validation share of a tenth ranks trials by luck.
_SMALL = 2000
_LEAST_SIDE_FOR_CONVOLUTIONS = 6
_MOST_HELD_OUT = 0.5


def write_starter(data: str, out: Path, home: Home) -> None:
    if out.exists():
        raise InputError(f"{out} already exists. Name another file with --out.")
    found, folder = survey(data, Path.cwd()), out.absolute().parent
    train = (
        data
        if data in BUILTIN
        else Path(os.path.relpath(Path(data).expanduser().absolute(), folder)).as_posix()
    )
    # A path that reads as a built-in name needs its dot.
    train = f"./{train}" if train in BUILTIN and data not in BUILTIN else train
    schema = home.path / "sweep.schema.json"
    lines = [
        f"# yaml-language-server: $schema={Path(os.path.relpath(schema, folder)).as_posix()}",
        f"name: {_text(Path(data).absolute().name.partition('.')[0].strip() or 'sweep')}",
        *_data(train, found),
        *_search(found),
    ]
    home.create()
    write_atomically(schema, json.dumps(json_schema()).encode())
    write_atomically(out, "\n".join([*lines, ""]).encode())
    # What the look at the data missed is reported now, with its line, and not at the first run.
    read(Source.from_file(out), ())


def _text(value: str) -> str:
    """As YAML, in which nothing that the user named can be read as anything else."""
    is_plain = re.fullmatch(r"[A-Za-z][\w./-]*", value) and value.lower() not in ("null", "true", "false")
    return value if is_plain else json.dumps(value, ensure_ascii=not value.isprintable())


def _data(train: str, found: Survey) -> Iterator[str]:
    samples = sum(found.counts)
    yield "data:"
    yield f"  # {samples:,} samples of {len(found.labels)} classes, the smallest with {min(found.counts):,}."
    if not found.has_test and train not in BUILTIN:
        yield "  # A fixed fifth is kept for testing, unless `test` names other data."
    yield f"  train: {_text(train)}"
    if found.label is not None:
        others = ", ".join(map(_text, found.candidates[1:]))
        guess = f"  # a guess{f'; or: {others}' if others else ''}" if found.candidates else ""
        yield f"  label: {_text(found.label)}{guess}"
    if found.ids:
        yield f"  ignore: [{', '.join(map(_text, found.ids))}]  # ids, dates, free or mixed text"
    if group := found.group or next(iter(found.groups), None):
        key = "group" if found.group else "# group"
        yield f"  {key}: {_text(group)}  # keeps all samples of one group in the same split"
    if found.size:
        yield f"  # size: {list(found.size)}  # reads the columns as the pixels of an image"
    yield f"  validation: {0.2 if samples < _SMALL else 0.1}"


def _limit(found: Survey) -> Iterator[str]:
    """The tightest round limit that the rarest class has enough samples for."""
    rarest, size = found.labels[found.counts.index(min(found.counts))], min(found.counts)
    size = size if found.has_test else int(size * (1 - TEST_SHARE))
    for most in (0.05, 0.1, 0.2, 0.5):
        if (share := share_to_certify(samples_needed(most), size)) and share <= _MOST_HELD_OUT:
            yield "# To keep one kind of mistake rare, give the share of a class that may be missed."
            yield f"# Certifying this limit takes `validation: {max(share, 0.2)}` or more, above."
            yield "# limits:"
            yield f"#   - {{actual: {_text(rarest)}, max: {most}}}"
            return


def _search(found: Survey) -> Iterator[str]:
    is_small = sum(found.counts) < _SMALL
    convolves = len(found.shape) == 3 and min(found.shape[1:]) >= _LEAST_SIDE_FOR_CONVOLUTIONS
    yield "method: bayes  # or grid, random"
    yield "run_cap: 16"
    yield f"repeats: {3 if is_small else 1}  # seeds for each trial"
    yield from _limit(found)
    yield "parameters:  # each is a constant, {values: [...]} or {min, max, log, step}"
    yield "  model: multiclass  # or pairwise"
    yield f"  network: {'small-cnn' if convolves else 'mlp'}  # or your own, as module:factory"
    if convolves:
        yield "  widths: [8, 16, 32]"
    yield f"  batch_size: {32 if is_small else 128}"
    yield "  epochs: 24"
    yield "  learning_rate: {min: 0.001, max: 0.03, log: true}"
    yield "  dropout_1: {min: 0, max: 0.5}"
