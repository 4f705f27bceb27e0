"""Deals a user's samples out to the splits, with or without groups."""

from collections.abc import Sequence

import numpy as np

from confshape.data.labelled import Labelled
from confshape.data.splitting import drawing
from confshape.data.splitting.drawing import TEST_SHARE, Counts, Rows, sizes_of
from confshape.data.splitting.grouping import hold_out
from confshape.data.splitting.request import Request
from confshape.errors import InputError

# Training, validation and certification each need a group of every class.
_LATER_SPLITS = 3


def deal(data: Labelled, labels: tuple[str, ...], request: Request, with_test: bool) -> Rows:
    y = data.classes.among(labels)
    test = {}
    if with_test:
        in_test = data.memo.get("test", request.group, lambda: _in_test(data, request.group))
        test["test"] = _take(y, in_test, "test", data, labels, request.group)
    sizes = dict(zip(labels, sizes_of(y, len(labels)), strict=True))
    try:
        counts = drawing.split_sizes(sizes, request.validation, request.certify)
    except InputError as error:
        raise InputError(f"{data.origin}: {error}") from None
    whole_groups = {}
    if request.group:
        whole_groups = _deal_groups(y, data, labels, counts, request.group, request.split_seed)
        counts = {"train": sizes_of(y, len(labels))}
    counts["train"] = drawing.capped(counts["train"], request.max_train)
    return drawing.draw(y, labels, counts, request.split_seed) | whole_groups | test


def _in_test(data: Labelled, group: str | None) -> np.ndarray:
    """Drawn from all classes, so that neither `classes` nor `split_seed` moves it."""
    y, wanted = data.classes.codes, (TEST_SHARE * data.classes.counts).tolist()
    if group is None:
        return drawing.in_fixed_test(y, data.classes.names)
    return hold_out(y, data.groups(group).codes, wanted, _LATER_SPLITS, ("test",))


def _deal_groups(
    y: np.ndarray, data: Labelled, labels: Sequence[str], counts: Counts, group: str, seed: int
) -> Rows:
    groups, rows = data.groups(group).codes, {}
    splits = [split for split in counts if split != "train"]
    for done, split in enumerate(splits):
        held = hold_out(y, groups, counts[split], len(splits) - done, (split, int(seed)))
        rows[split] = _take(y, held, split, data, labels, group)
    return rows


def _take(
    y: np.ndarray, held: np.ndarray, split: str, data: Labelled, labels: Sequence[str], group: str | None
) -> np.ndarray:
    """The rows that are held out, which it also strikes from `y`."""
    rows = np.flatnonzero(held & (y >= 0))
    if 0 in (sizes := sizes_of(y[rows], len(labels))):
        label = labels[sizes.index(0)]
        own = data.classes.codes == data.classes.names.index(label)
        groups = f" in {len(np.unique(data.groups(group).codes[own]))} of the groups" if group else ""
        raise InputError(
            f"{data.place(int(own.argmax()))}: the class {label!r} is too small to split: it has "
            f"{own.sum():,} of the samples{groups}, which leaves none for the {split} split. "
            "Correct its name, add samples, or leave it out of `classes`."
        )
    y[rows] = -1
    return rows
