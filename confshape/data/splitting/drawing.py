"""Stratified splits. Each class is drawn on its own, so leaving one out moves no sample of another."""

from collections.abc import Sequence

import numpy as np

from confshape.data.splitting.sampling import apportion, share_of, shuffled_rows
from confshape.errors import InputError

TEST_SHARE = 0.2

# Each split's size by class, and its rows.
Counts = dict[str, tuple[int, ...]]
Rows = dict[str, np.ndarray]


def in_fixed_test(y: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Whether each sample is in the fifth of its class that no seed moves."""
    in_test = np.zeros(len(y), bool)
    for index, label in enumerate(labels):
        rows = shuffled_rows(y, index, ("test", label))
        in_test[rows[len(rows) - share_of(len(rows), TEST_SHARE) :]] = True
    return in_test


def split_sizes(sizes: dict[str, int], share: float, certify: bool) -> Counts:
    if not 0 <= share < 1:
        raise InputError(f"The validation share must be at least 0 and less than 1; got {share}.")
    if share == 0:
        if certify:
            raise InputError("Limits are certified on held-out data, so the validation share cannot be 0.")
        return {"train": tuple(sizes.values())}
    held = [_held_out(label, size, share, least=2 if certify else 1) for label, size in sizes.items()]
    train = tuple(size - out for size, out in zip(sizes.values(), held, strict=True))
    if not certify:
        return {"train": train, "validation": tuple(held)}
    halves = tuple(out // 2 for out in held)
    return {"train": train, "validation": tuple(out - out // 2 for out in held), "certification": halves}


def share_to_certify(needed: int, samples: int) -> float | None:
    """The least round validation share that leaves `needed` of so many samples to certify on, if any does."""
    shares = (step / 20 for step in range(1, 17))
    return next((share for share in shares if share_of(samples, share) // 2 >= needed), None)


def _held_out(label: str, size: int, share: float, least: int) -> int:
    held = share_of(size, share)
    if least <= held < size:
        return held
    fault = "leaves none to train on. Lower" if held == size else f"holds out {held} of {least} needed. Raise"
    raise InputError(
        f"Class {label!r} is too small to split: of its {size} samples, "
        f"a validation share of {share} {fault} the share."
    )


def capped(sizes: Sequence[int], max_train: int | None) -> tuple[int, ...]:
    if max_train is None:
        return tuple(sizes)
    if max_train < len(sizes):
        raise InputError(f"max_train is {max_train}, but each of {len(sizes)} classes needs a sample.")
    return tuple(apportion(max_train, list(sizes)))


def draw(y: np.ndarray, labels: Sequence[str], counts: Counts, seed: int) -> Rows:
    """Samples whose `y` is negative go into no split."""
    rows: dict[str, list[np.ndarray]] = {split: [] for split in counts}
    for index, label in enumerate(labels):
        order = shuffled_rows(y, index, ("split", int(seed), label))
        # Training comes last, so that a cap on it moves no held-out sample.
        for split in sorted(counts, key=lambda split: split == "train"):
            taken, order = np.split(order, [counts[split][index]])
            rows[split].append(taken)
    return {split: np.sort(np.concatenate(parts)) for split, parts in rows.items()}


def sizes_of(y: np.ndarray, classes: int) -> tuple[int, ...]:
    return tuple(np.bincount(y[y >= 0], minlength=classes).tolist())
