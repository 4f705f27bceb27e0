"""Whether an edited sweep file may continue a sweep: its old and new trials must be comparable."""

from pathlib import Path
from typing import Any

from confshape.data.splits import Splits
from confshape.errors import InputError, SweepError
from confshape.home import Home
from confshape.store.sweep_header import InputHashes
from confshape.store.trial import Trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.definition import Definition
from confshape.sweep.file.loading import Overrides, read
from confshape.sweep.file.source import Source
from confshape.sweep.file.space import identity


def get_split_hashes(splits: Splits) -> dict[str, str]:
    """Return each split's content hash, by split name."""
    return {name: data.fingerprint for name, data in splits.sets.items()}


def settings(definition: Definition) -> dict[str, Any]:
    """What the file makes all trials of a sweep have in common, under names that the user knows."""
    spec = definition.spec
    data: dict[str, Any] = {"validation": spec.held_out}
    if spec.data:
        data = spec.data.model_dump(mode="json") | data | {"classes": list(definition.outline.labels)}
        data |= {"test": spec.data.test or spec.data.train, "also_test": sorted(spec.data.also_test)}
    return {
        "function": spec.function,
        **{f"data.{key}": value for key, value in data.items()},
        "seed": spec.seed,
        "repeats": spec.repeats,
        "limits": [limit.model_dump(exclude_none=True) for limit in spec.limits],
        "confidence": spec.confidence if spec.limits else None,
        "pool": spec.pool,
    }


def stored_definition(
    trial_log: TrialLog, changes: dict[str, Any] | None = None, overrides: Overrides = ()
) -> Definition:
    """The sweep as it was last run, whatever has become of its file."""
    tree = trial_log.header.spec | (changes or {})
    return read(Source.from_mapping(tree, Path(trial_log.header.base_directory)), overrides)


def stored_data(definition: Definition, trial_log: TrialLog, home: Home) -> Splits:
    splits = definition.load_data(home.downloads)
    hashes = InputHashes(get_split_hashes(splits), definition.get_file_hashes())
    if changed := _list_changed_inputs(trial_log, hashes):
        raise InputError(f"A file has changed since {trial_log.header.name} ran: {changed[0]}.")
    return splits


def differences(definition: Definition, trial: Trial) -> list[str] | None:
    """How the parameters that the file now gives at a trial's point differ from those that it ran with.

    None if the file no longer gives a trial there.
    """
    try:
        now = definition.parameters(definition.space.locate(trial.parameters, trial.point))
    except InputError:
        return None
    keys = trial.parameters | now
    return _changes({key: trial.parameters.get(key) for key in keys}, {key: now.get(key) for key in keys})


def refusal(trial_log: TrialLog, definition: Definition, split_hashes: dict[str, str]) -> str | None:
    """Return why the sweep of `trial_log` cannot continue as `definition` on this data, or None if it can."""
    found = _conflicts(trial_log, definition, split_hashes) if trial_log.exists else []
    if not found:
        return None
    return (
        f"The sweep {definition.spec.name!r} has results that new trials could not be compared with: "
        f"{'; '.join(found)}. Undo the edit, or give the sweep a new name (--set name=NAME); "
        "networks that are already trained are reused either way."
    )


def obstacle(definition: Definition, home: Home) -> str | None:
    """Why `run` would refuse the sweep in this home, as far as that shows without reading its data."""
    trial_log = TrialLog.for_sweep(home, definition.spec.name).read()
    return refusal(trial_log, definition, {}) if trial_log.has_results else None


def _conflicts(trial_log: TrialLog, definition: Definition, split_hashes: dict[str, str]) -> list[str]:
    """The edits that rule out continuing. Values may be added or dropped, but a constant may not change."""
    hashes = InputHashes(split_hashes, definition.get_file_hashes())
    # A changed hash is reported only when no changed setting explains it.
    changed = _changes(trial_log.header.settings, settings(definition))
    if changed := changed or _list_changed_inputs(trial_log, hashes):
        return changed
    trials = trial_log.trials.values()
    names = set(definition.space.names)
    compared = ((trial, differences(definition, trial)) for trial in trials if trial.parameters)
    found = [(trial, changes) for trial, changes in compared if changes is not None]
    for trial, changes in found:
        if changes and trial.point.keys() <= names:
            return changes
    return min((changes for _, changes in found), key=len, default=[])


def _list_changed_inputs(trial_log: TrialLog, hashes: InputHashes) -> list[str]:
    """Describe each of `hashes` that differs from the stored one. Raise if a stored one is missing."""
    header = trial_log.header
    values = [value for trial in trial_log.trials.values() for value in trial.parameters.values()]
    used_names = {value for value in (header.settings["function"], *values) if isinstance(value, str)}
    # An edit can add a file, which has no stored hash until a trial uses it.
    file_names = [name for name in hashes.files if name in header.hashes.files or name in used_names]
    comparisons = [
        *((f"the {name} data", header.hashes.splits.get(name), new) for name, new in hashes.splits.items()),
        *((name, header.hashes.files.get(name), hashes.files[name]) for name in file_names),
    ]
    if missing := [subject for subject, old, _ in comparisons if old is None]:
        raise SweepError(
            f"{trial_log.header_path} is damaged: it has no hash of {missing[0]}, so a change to that input "
            "cannot be detected. Restore the file, or give the sweep a new name (--set name=NAME)."
        )
    return [
        f"the hash of {subject} was {old}, and is now {new}"
        for subject, old, new in comparisons
        if old != new
    ]


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    texts = {key: (identity(old[key]), identity(new[key])) for key in old if key in new}
    return [f"{key} was {was}, and is now {now}" for key, (was, now) in texts.items() if was != now]
