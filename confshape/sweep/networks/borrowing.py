"""Networks that a sweep takes from other sweeps in its home: candidates for its pool, and teachers."""

from dataclasses import dataclass
from typing import Any

from confshape.errors import InputError, SweepError
from confshape.home import Home
from confshape.results.summary import SweepResult
from confshape.store.documents import DocumentStore
from confshape.store.fit_result import Arrays
from confshape.store.result_store import ResultStore
from confshape.store.sweep_header import BorrowedReferences
from confshape.store.trial_log import TrialLog
from confshape.sweep.file.spec import Spec
from confshape.sweep.networks.configuration import Configuration
from confshape.sweep.networks.definition import NetworkSweep
from confshape.sweep.networks.jobs import Job, NetworkSet, Pool, pool_references, stored_pool
from confshape.training.architectures import Architecture

# What decides which samples are held out.
_SPLIT = ("data.split_seed", "data.validation", "data.group")


@dataclass(frozen=True)
class Borrowed:
    # What each repeat of the borrower may choose from.
    pools: list[Pool]
    teachers: dict[str, Job]

    def pool(self, configuration: Configuration, repeat: int) -> Pool:
        """Pair networks mix with pair networks only, and so on for each way of reading a network."""
        if not configuration.is_pairwise:
            return {}
        reading = configuration.training.reading
        return {name: each for name, each in self.pools[repeat].items() if each.reading == reading}

    def teacher_weights(self, store: ResultStore) -> dict[str, tuple[Architecture, Arrays]]:
        return {
            job.key: (job.recipe.architecture, store.load_weights(job.key)) for job in self.teachers.values()
        }

    def references(self, documents: DocumentStore) -> BorrowedReferences:
        """What a sweep keeps, so that it can go on though its sources have grown or gone."""
        teachers = {name: NetworkSet("classes", (job,)) for name, job in self.teachers.items()}
        return BorrowedReferences(
            pools=[pool_references(documents, pool) for pool in self.pools],
            teachers=pool_references(documents, teachers),
        )


def borrow(
    definition: NetworkSweep,
    settings: dict[str, Any],
    split_hashes: dict[str, str],
    home: Home,
    trial_log: TrialLog | None,
) -> Borrowed:
    """Resolve the `pool` and `teacher` references of a sweep.

    Args:
        definition: The borrowing sweep.
        settings: Its invariant settings.
        split_hashes: The hashes of its splits; empty if its data has not been read.
        home: The home directory of all sweeps involved.
        trial_log: Its log. Once that has results, the references recorded there are kept.

    Raises:
        InputError: If a source sweep is missing, has no suitable networks, or used other data.
    """
    spec = definition.spec
    documents = DocumentStore(home)
    has_results = trial_log and any(trial.repeats for trial in trial_log.trials.values())
    kept = trial_log.header.borrowed if trial_log and has_results else BorrowedReferences()
    references = kept.pools if len(kept.pools) == spec.repeats else _deal(spec, settings, split_hashes, home)
    pools = [stored_pool(documents, pool) for pool in references]
    names = filter(None, {each.training.teacher for each in definition.probes})
    leaders = {
        name: kept.teachers.get(name)
        or _teacher(_open_source(home, name, settings, split_hashes, is_pool=False))
        for name in names
    }
    teachers = {name: each.jobs[0] for name, each in stored_pool(documents, leaders).items()}
    borrowed = Borrowed(pools, teachers)
    for each in definition.probes:
        lacking = each.is_pairwise and not all(borrowed.pool(each, repeat) for repeat in range(spec.repeats))
        if spec.pool and lacking and not has_results:
            model = each.parameters["model"]
            raise InputError(f"pool: {', '.join(spec.pool)} holds no finished networks for a {model} model.")
    return borrowed


def _deal(
    spec: Spec, settings: dict[str, Any], split_hashes: dict[str, str], home: Home
) -> list[dict[str, str]]:
    """Each repeat's sets. Sources' repeats are dealt out in turn, so that the borrower's share nothing."""
    pools: list[dict[str, str]] = [{} for _ in range(spec.repeats)]
    seen: set[str] = set()
    for name in spec.pool:
        result = _open_source(home, name, settings, split_hashes, is_pool=True)
        if result.repeats < spec.repeats:
            raise InputError(f"pool: {name} has {result.repeats} repeats, too few to serve {spec.repeats}.")
        for trial in result.trials:
            for repeat, record in enumerate(trial.repeats):
                origin = f"{name}, trial {trial.number}" + (
                    f", repeat {repeat}" if result.repeats > 1 else ""
                )
                new = {
                    label: reference for label, reference in record["pool"].items() if reference not in seen
                }
                seen.update(new.values())
                # A set that the source had borrowed itself already says where it comes from.
                pools[repeat % spec.repeats] |= {
                    (k if ", " in k else f"{origin}, {k}"): v for k, v in new.items()
                }
    return pools


def _open_source(
    home: Home, name: str, settings: dict[str, Any], split_hashes: dict[str, str], is_pool: bool
) -> SweepResult:
    """Return the results of the sweep `name`, if it used the data and split of `settings`."""
    trial_log = TrialLog.read_existing(home, name)
    source = trial_log.header
    if source.settings["function"]:
        raise InputError(f"{name} sweeps a function, so it has no networks to lend.")
    # A pool's scores on training data are comparable only between networks that trained on the same rows.
    for key in ("data.train", "data.classes", *_SPLIT, *(["data.max_train"] if is_pool else [])):
        leak = ", so validation data of the one was training data of the other" if key in _SPLIT else ""
        _check_equal(name, key, source.settings[key], settings[key], leak)
    if bool(settings["limits"]) != bool(source.settings["limits"]):
        raise InputError(
            f"The networks of {name} cannot be mixed in: only one of the sweeps has limits, so the data that "
            "certifies them was validation data of the other."
        )
    for split in (*(["train"] if is_pool else []), "validation", "certification"):
        if split not in split_hashes:
            continue
        if split not in source.hashes.splits:
            raise SweepError(f"{trial_log.header_path} is damaged: it has no hash of the {split} data.")
        _check_equal(name, f"the hash of the {split} data", source.hashes.splits[split], split_hashes[split])
    return SweepResult.from_trial_log(trial_log)


def _check_equal(
    source_name: str, subject: str, source_value: Any, value: Any, consequence: str = ""
) -> None:
    if source_value != value:
        raise InputError(
            f"The networks of {source_name} cannot be mixed in: {subject} is {source_value} there and "
            f"{value} here{consequence}. Sweeps mix only on the same data and split."
        )


def _teacher(result: SweepResult) -> str:
    complete = [trial for trial in result.trials if trial.state == "complete"]
    leader = complete[0] if len(result.trials) == len(complete) == 1 else result.leader
    if leader is None or leader.parameters["model"] != "multiclass":
        raise InputError(f"teacher: the sweep {result.name} needs a multiclass trial as its leader.")
    (reference,) = leader.repeats[0]["pool"].values()
    return reference
