"""What a request comes to. Making a plan finds the faults; only loading it downloads or decodes images."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from confshape.data.builtin import Builtin
from confshape.data.dataset import Dataset
from confshape.data.fitting import Fitter
from confshape.data.images.photos import Resizing
from confshape.data.labelled import Labelled
from confshape.data.names import lookalikes, renumbered
from confshape.data.preprocessing import Preprocessing
from confshape.data.scored import builtin_test_set
from confshape.data.sources import open_source, split_name
from confshape.data.splitting import drawing
from confshape.data.splitting.own_rows import deal
from confshape.data.splitting.request import Request, require_classes
from confshape.errors import InputError, listed

# (the folder for downloads) -> a set
Loader = Callable[[Path], Dataset]


@dataclass(frozen=True)
class Plan:
    labels: tuple[str, ...]
    preprocessing: Preprocessing
    # Of the splits that are drawn from the training data, other than a test split.
    counts: drawing.Counts
    load_training: Callable[[Path], dict[str, Dataset]]
    scored: dict[str, Loader]
    notes: tuple[str, ...] = ()


def make_plan(request: Request) -> Plan:
    entries = _scored_entries(request)
    named = dict.fromkeys([request.train, *entries.values()])
    opened = {entry: open_source(entry, request.folder, request.label) for entry in named}
    source, others = opened[request.train], {split: opened[entry] for split, entry in entries.items()}
    if isinstance(source, Builtin):
        plan = _from_builtin(source, request)
    else:
        plan = _from_own(source, request, with_test=others["test"] is source and not source.test)
        for other in others.values():
            _check_groups_apart(source, other, request.group)
    scored = {split: _scored(other, source, plan, request) for split, other in others.items()}
    own = [each for each in opened.values() if isinstance(each, Labelled)]
    notes = [*plan.notes, *(note for each in own for note in each.notes)]
    for each in own:
        if each.test or each is not source:
            tested = each.test or each
            notes += plan.preprocessing.unseen(tested.content, tested.origin)
    return replace(plan, scored=scored, notes=tuple(notes))


def _scored_entries(request: Request) -> dict[str, str]:
    entries = {"test": request.test or request.train}
    for entry in request.also_test:
        if (other := entries.setdefault(name := split_name(entry), entry)) != entry:
            raise InputError(f"{other} and {entry} would both be scored as {name!r}. Rename one of them.")
    return entries


def _from_builtin(source: Builtin, request: Request) -> Plan:
    if request.group:
        raise InputError(f"{source.name} says nothing of groups. Remove `group`.")
    labels = request.labels_among(source.labels, source.name)
    sizes = {label: source.counts[source.labels.index(label)] for label in labels}
    counts = drawing.split_sizes(sizes, request.validation, request.certify)
    counts["train"] = drawing.capped(counts["train"], request.max_train)
    preprocessing = _builtin_preprocessing(source, request)

    def load(cache: Path) -> dict[str, Dataset]:
        data = source.load("train", cache)
        y = renumbered(data.y, data.labels, labels)
        return {
            split: Dataset(preprocessing.from_builtin(data.x[rows], source), y[rows], labels)
            for split, rows in drawing.draw(y, labels, counts, request.split_seed).items()
        }

    return Plan(labels, preprocessing, counts, load, {})


def _builtin_preprocessing(source: Builtin, request: Request) -> Preprocessing:
    found = replace(Preprocessing.of_builtin(source, request.reframe), options=request.options)
    if request.size is None or tuple(request.size) == source.shape[1:]:
        return found
    return replace(found, transform=Resizing((source.shape[0], request.size[0], request.size[1])))


def _from_own(source: Labelled, request: Request, with_test: bool) -> Plan:
    labels = request.labels_among(source.classes.names, source.origin)
    name, size, options = request.train, request.size, request.options
    fitter = source.memo.get("fitter", (name, size, options), lambda: Fitter(name, source, size, options))
    rows = deal(source, labels, request, with_test)
    preprocessing = fitter.fit(rows["train"])
    y = source.classes.among(labels)
    loaders = {split: partial(_load, fitter.data, preprocessing, labels, own) for split, own in rows.items()}
    test: dict[str, Loader] = {"test": loaders.pop("test")} if with_test else {}
    counts = {split: drawing.sizes_of(y[rows[split]], len(labels)) for split in loaders}

    def load(cache: Path) -> dict[str, Dataset]:
        return {split: loader(cache) for split, loader in loaders.items()}

    alike = (f"{one!r} and {other!r} are two classes, as typed." for one, other in lookalikes(labels))
    return Plan(labels, preprocessing, counts, load, test, (*fitter.notes, *alike))


def _load(
    data: Labelled, preprocessing: Preprocessing, labels: tuple[str, ...], rows: np.ndarray, cache: Path
) -> Dataset:
    return Dataset(data.samples(preprocessing, rows), data.classes.among(labels)[rows], labels)


def _scored(other: Builtin | Labelled, source: Builtin | Labelled, plan: Plan, request: Request) -> Loader:
    if isinstance(other, Builtin):
        plan.preprocessing.for_images(other.name)
        require_classes(plan.labels, other.labels, other.name)
        return partial(builtin_test_set, other, plan.labels, plan.preprocessing)
    if other is source and not other.test:
        if "test" not in plan.scored:
            raise InputError(f"{other.origin} is the training data, so it cannot be an independent set too.")
        return plan.scored["test"]
    data = other.test or other
    unseen = [name for name in data.classes.names if name not in plan.labels]
    if unseen and (request.classes is None or len(unseen) == len(data.classes.names)):
        raise InputError(
            f"{data.place(data.classes.first(unseen[0]))}: the class {unseen[0]!r} is not in the "
            f"training data, which has: {listed(plan.labels)}. "
            "Correct its name, or list the classes to keep as `classes`."
        )
    data.check(plan.preprocessing)
    rows = np.flatnonzero(data.classes.among(plan.labels) >= 0)
    return partial(_load, data, plan.preprocessing, plan.labels, rows)


def _check_groups_apart(source: Labelled, test: Builtin | Labelled, group: str | None) -> None:
    if group is None or test is source or isinstance(test, Builtin):
        return
    trained, found = set(source.groups(group).names), None
    # A test set need not say what its groups are.
    with suppress(InputError):
        found = test.groups(group)
    if found and (shared := [name for name in found.names if name in trained]):
        raise InputError(
            f"{test.place(found.first(shared[0]))}: the group {shared[0]!r} is in the training data too. "
            "Keep each group on one side, or remove this set. Without `test`, the data is split by group."
        )
