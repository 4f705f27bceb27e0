"""Pictures made of shaded cells: heat maps over two parameters, the triangle of pairs, and samples."""

from collections.abc import Sequence

import numpy as np

from confshape.results import formatting
from confshape.results.factors import Factor
from confshape.results.metrics import Goal
from confshape.results.pick import Pick
from confshape.results.pictures.drawing import INK, MARGIN, ORANGES, PAPER, Drawing, shorten, width
from confshape.results.samples import Mistakes, Samples
from confshape.store.trial import Trial

_PALETTE = ((PAPER, INK), *ORANGES)
_MOST_NUMBERED = 20
_WORST_CELLS, _PER_CELL, _SIDE = 8, 10, 42


def heat_map(rows: Factor, columns: Factor, goal: Goal, leader: Trial | None) -> Drawing:
    """Such as one dropout rate against the other, or selection criteria against couplings."""
    scores = np.full((len(rows.labels), len(columns.labels)), np.nan)
    texts, most = np.full(scores.shape, "", object), 0
    for i, j in np.ndindex(scores.shape):
        if trials := [trial for trial in rows.trials_at(i) if columns.levels.get(trial.number) == j]:
            mean, sd = rows.summarize(trials, goal.name)
            spread = "" if sd is None else f"\n± {formatting.metric(goal.name, sd).removesuffix(' %')}"
            scores[i, j], texts[i, j] = goal.sign * mean, formatting.metric(goal.name, mean) + spread
            most = max(most, len(trials))
    hints = ["Lighter is better.", "±: standard deviation over seeds." if rows.trials[0].spread else ""]
    drawing = Drawing.titled(f"{goal.name} by {rows.name} and {columns.name}", " ".join(hints))
    across = max(76, *(width(text.partition("\n")[0], 13) + 12 for text in texts.flat))
    across = max(across, *(min(120, width(label, 12) + 10) for label in columns.labels))
    titles = shorten(rows.name, 30), shorten(columns.name, 40)
    left, top = _table(drawing, rows.labels, columns.labels, titles, (across, 44), scores, texts.tolist(), 13)
    notes = ["Each cell is the mean of the trials that fall into it."] if most > 1 else []
    if leader and leader.number in rows.levels and leader.number in columns.levels:
        row, column = rows.levels[leader.number], columns.levels[leader.number]
        drawing.frame(left + column * across, top + row * 44, across, 44)
        notes.append(f"Framed: the leader, trial {leader.number}.")
    drawing.notes(notes)
    return drawing


def triangle(pick: Pick) -> Drawing:
    """Each pair's test error, with the networks that were chosen for it."""
    labels = pick.confusion["test"]["labels"]
    place_of = {label: k for k, label in enumerate(labels)}
    names = sorted({name for place in pick.places for name in place.chosen}, key=lambda n: (len(n), n))
    # Long names of networks do not fit a cell, so they get numbers and a key.
    needs_key = any(width(name, 10) > 50 for name in names)
    marks = {name: f"[{k}]" if needs_key else name for k, name in enumerate(names, 1)}
    errors = np.full((len(labels) - 1,) * 2, np.nan)
    texts = np.full(errors.shape, "", object)
    for place in pick.places:
        cell = place_of[place.second] - 1, place_of[place.first]
        chosen = marks[next(iter(place.chosen))] + ("+" if len(place.chosen) > 1 else "")
        errors[cell], texts[cell] = place.test_error, f"{100 * place.test_error:.2f}\n{chosen}"
    if len(labels) <= _MOST_NUMBERED:
        hint = "Darker is harder. Below each: the network that was chosen for it."
        size, written = (58, 38), texts.tolist()
        notes = [f"{marks[name]} {name}" for name in names] if needs_key else []
        if any(len(place.chosen) > 1 for place in pick.places):
            notes.append("+: averaged with further networks.")
    else:
        hint, size, written = "Darker is harder.", (14, 14), []
        notes = [f"The hardest has {100 * np.nanmax(errors):.2f} %."]
    drawing = Drawing.titled(f"Trial {pick.trial}: test error of each pair (%)", hint)
    _table(drawing, labels[1:], labels[:-1], ("", ""), size, errors, written, 12)
    drawing.notes(notes)
    return drawing


def worst_cells(trial: Trial, split: str, mistakes: Mistakes, samples: Samples) -> Drawing:
    """The images behind the cells with the most errors."""
    labels, counts = trial.confusion[split]["labels"], trial.confusion[split]["counts"]
    cells = sorted(mistakes, key=lambda cell: -counts[cell[0]][cell[1]])[:_WORST_CELLS]
    names = [f"{shorten(labels[i], 20)} called {shorten(labels[j], 20)} ({counts[i][j]:,})" for i, j in cells]
    drawing = Drawing.titled(
        f"Trial {trial.number}: mistakes on {split}", "Samples behind the fullest cells."
    )
    left = MARGIN + max(width(name, 12) for name in names) + 10
    for row, (cell, name) in enumerate(zip(cells, names, strict=True)):
        top = MARGIN + 50 + row * (_SIDE + 4)
        drawing.text(MARGIN, top + _SIDE / 2, name)
        for column, sample in enumerate(mistakes[cell][:_PER_CELL]):
            drawing.image(left + column * (_SIDE + 2), top, _SIDE, samples.image(split, sample))
    return drawing


def _table(
    drawing: Drawing,
    rows: Sequence[str],
    columns: Sequence[str],
    titles: tuple[str, str],
    cell: tuple[int, int],
    values: np.ndarray,
    texts: list[list[str]],
    size: int,
) -> tuple[int, int]:
    """Shades the values that are numbers, the highest darkest, and returns the top left corner."""
    rows, columns = ([shorten(name, 28) for name in names] for names in (rows, columns))
    widest = max(width(name, 12) for name in columns)
    upward = widest > cell[0] - 4
    left = MARGIN + (24 if titles[0] else 0) + max(width(name, 12) for name in rows) + 8
    top = MARGIN + 52 + (20 if titles[1] else 0) + (widest if upward else 14) + 4
    drawing.text(left + cell[0] * len(columns) / 2, MARGIN + 58, titles[1], 13, "middle", bold=True)
    drawing.text(MARGIN + 8, top + cell[1] * len(rows) / 2, titles[0], 13, "middle", bold=True, upward=True)
    for index, name in enumerate(rows):
        drawing.text(left - 8, top + (index + 0.5) * cell[1], name, 12, "end")
    for index, name in enumerate(columns):
        x, y = left + (index + 0.5) * cell[0], top - (4 if upward else 11)
        drawing.text(x, y, name, 12, "start" if upward else "middle", upward=upward)
    shares = (values - np.nanmin(values)) / (np.nanmax(values) - np.nanmin(values) or 1)
    styles = np.nan_to_num(1 + np.rint(shares * (len(ORANGES) - 1))).astype(int)
    drawing.tiles((left, top), cell, _PALETTE, styles.tolist(), texts, size)
    return left, top
