"""Gathers from the home what the report and MLflow's summary run show of a sweep."""

from contextlib import suppress
from functools import partial

from confshape.data.splits import Splits
from confshape.errors import InputError, SweepError
from confshape.home import Home
from confshape.results.findings import Findings
from confshape.results.pick import Pick
from confshape.results.samples import Mistakes, Samples, by_cell
from confshape.results.summary import SweepResult
from confshape.store.documents import DocumentStore
from confshape.store.trial import Trial
from confshape.store.trial_log import TrialLog
from confshape.sweep.networks.picking import Picker


def findings(home: Home, trial_log: TrialLog, splits: Splits | None = None) -> Findings:
    """Whatever the home has lost is left out. Without `splits`, so are the samples."""
    result = SweepResult.from_trial_log(trial_log)
    if not has_models(trial_log):
        return Findings(result)
    samples = Samples(splits) if splits else None
    return Findings(result, _pick(home, trial_log, result), samples, partial(_mistakes, DocumentStore(home)))


def has_models(trial_log: TrialLog) -> bool:
    return not trial_log.header.settings["function"]


def _pick(home: Home, trial_log: TrialLog, result: SweepResult) -> Pick | None:
    with suppress(InputError, SweepError):
        for trial in result.ranking[:1]:
            return Picker(home, trial_log).pick(trial.number, 0, (), [])[0]
    return None


def _mistakes(documents: DocumentStore, trial: Trial) -> dict[str, Mistakes]:
    try:
        models = [documents.get(repeat["model"]) for repeat in trial.repeats]
    except SweepError:
        return {}
    repeats = [{"validation": model["mistakes"], **model["test_mistakes"]} for model in models]
    return {split: by_cell([each[split] for each in repeats]) for split in trial.confusion}
