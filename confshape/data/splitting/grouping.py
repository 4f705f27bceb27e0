"""Splits that keep each group whole, and come as near to the wanted size of each class as that allows.

scikit-learn's grouped splits may change with its version, and a stored network's key depends on its split.
"""

from collections.abc import Sequence

import numpy as np

from confshape.data.splitting.sampling import shuffled_rows

# A group's classes, each with its number of samples.
_Group = list[tuple[int, int]]


def hold_out(
    y: np.ndarray, groups: np.ndarray, wanted: Sequence[float], spare: int, key: tuple[str | int, ...]
) -> np.ndarray:
    """Whether each sample is held out. Samples whose `y` is negative never are.

    Each class keeps `spare` groups for later splits, or all but one if it has no more than that.
    """
    members = _members(y, groups, len(wanted))
    tally = _Tally(members, wanted, spare)
    order = shuffled_rows(np.zeros(len(members)), 0, key).tolist()
    for group in order:
        if tally.can_take(group) and tally.gains_by(group):
            tally.take(group)
    # A class whose every group would overshoot still needs one.
    for group in sorted(order, key=lambda group: sum(size for _, size in members[group])):
        if tally.can_take(group) and any(not tally.held[index] for index, _ in members[group]):
            tally.take(group)
    return np.array(tally.taken)[groups] & (y >= 0)


def _members(y: np.ndarray, groups: np.ndarray, classes: int) -> list[_Group]:
    members: list[_Group] = [[] for _ in range(groups.max() + 1)]
    cells, sizes = np.unique((groups * classes + y)[y >= 0], return_counts=True)
    for cell, size in zip(cells.tolist(), sizes.tolist(), strict=True):
        members[cell // classes].append((cell % classes, size))
    return members


class _Tally:
    def __init__(self, members: list[_Group], wanted: Sequence[float], spare: int) -> None:
        self._members, self._wanted = members, wanted
        self.taken, self.held = [False] * len(members), [0] * len(wanted)
        owned = np.bincount([index for group in members for index, _ in group], minlength=len(wanted))
        # How many more groups each class can give up.
        self._free = [max(count - spare, 1 if count > 1 else 0) for count in owned.tolist()]

    def can_take(self, group: int) -> bool:
        return not self.taken[group] and all(self._free[index] for index, _ in self._members[group])

    def gains_by(self, group: int) -> bool:
        """Whether it lowers the sum of the squared relative misses, in which a rare class counts fully."""
        changes = (
            size * (size + 2 * (self.held[index] - self._wanted[index])) / self._wanted[index] ** 2
            for index, size in self._members[group]
        )
        return sum(changes) < 0

    def take(self, group: int) -> None:
        self.taken[group] = True
        for index, size in self._members[group]:
            self.held[index] += size
            self._free[index] -= 1
