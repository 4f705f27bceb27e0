"""Fast hyperparameter sweeps for classifiers whose mistakes matter."""

from typing import TYPE_CHECKING

from confshape.api import (
    analyze,
    check,
    confusion,
    copy_examples,
    delete,
    doctor,
    examples,
    fetch,
    follow,
    init,
    leaderboard,
    list_sweeps,
    pick,
    replay,
    report,
    reproduce,
    retry,
    run,
    schema,
    show,
    stop,
    submit,
    ui,
)
from confshape.errors import InputError, SweepError
from confshape.model.api import evaluate, load, predict

__all__ = [
    "ConfshapeClassifier",
    "InputError",
    "SweepError",
    "analyze",
    "check",
    "confusion",
    "copy_examples",
    "delete",
    "doctor",
    "evaluate",
    "examples",
    "fetch",
    "follow",
    "init",
    "leaderboard",
    "list_sweeps",
    "load",
    "pick",
    "predict",
    "replay",
    "report",
    "reproduce",
    "retry",
    "run",
    "schema",
    "show",
    "stop",
    "submit",
    "ui",
]

if TYPE_CHECKING:
    from confshape.estimator import ConfshapeClassifier

    __version__: str
else:

    def __getattr__(name: str) -> object:
        """No command should wait for these imports: scikit-learn and PyTorch take seconds."""
        if name == "ConfshapeClassifier":
            from confshape.estimator import ConfshapeClassifier

            return ConfshapeClassifier
        if name == "__version__":
            from importlib.metadata import version

            return version("confshape")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
