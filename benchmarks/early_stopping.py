"""Does successive halving find as good a trial as the full search, and for how much of the training?

    CONFSHAPE_DATA=... python -m benchmarks.early_stopping

Each search seed gives 27 random recipes for telling MNIST's 4s from its 9s, with 3 repeats each. The halving
run comes first; the full search then continues its pruned trials, so that no epoch is trained twice.
"""

import argparse
import tempfile

import confshape
from confshape.results.formatting import metric_of

SWEEP = {
    "data": {"train": "mnist", "classes": [4, 9], "validation": 0.2},
    "method": "random",
    "run_cap": 27,
    "wave": 27,
    "repeats": 3,
    "parameters": {
        "learning_rate": {"min": 1e-4, "max": 0.1, "log": True},
        "weight_decay": {"min": 1e-3, "max": 1, "log": True},
        "dropout_1": {"min": 0, "max": 0.6},
        "dropout_2": {"min": 0, "max": 0.6},
    },
}


def epochs(result) -> int:
    return sum(len(trial.curves.get("validation/error", ())) for trial in result.trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as home:
            sweep = SWEEP | {"name": "early-stopping", "seed": seed}
            halved = confshape.run(sweep | {"early_terminate": "halving"}, home=home, progress=False)
            full = confshape.run(sweep, home=home, progress=False)
        found, best = halved.trial(halved.best), full.trial(full.best)
        gap = found.metrics["validation/error"] - best.metrics["validation/error"]
        print(
            f"seed {seed}: halving {metric_of(found, 'validation/error')} (trial {found.number}), "
            f"full search {metric_of(best, 'validation/error')} (trial {best.number}); "
            f"{'within' if gap <= best.spread['validation/error'] else 'outside'} its spread, "
            f"for {epochs(halved) / epochs(full):.0%} of the epochs",
            flush=True,
        )


if __name__ == "__main__":
    main()
