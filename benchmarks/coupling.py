"""Time every coupling and every fit, in CPU seconds on one core.

    OMP_NUM_THREADS=1 python -m benchmarks.coupling [--classes 10 100]

The log-odds are like those of pair networks: confident on a pair that holds the sample's class, and arbitrary
on the others. No coupling's cost depends on the values. With many classes, fewer samples are timed, and the
figure is scaled to 10,000.
"""

import argparse
import time
from functools import partial

import numpy as np

from benchmarks.timing import seconds
from confshape.methods.combining import CALIBRATIONS, METHODS, fit_combiner

SAMPLES, HELD_OUT = 10_000, 6_000
MOST_CELLS = 5_000_000


def pair_evidence(samples: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    y = random.integers(classes, size=samples)
    first, second = np.triu_indices(classes, 1)
    side = (first == y[:, None]).astype(np.float32) - (second == y[:, None])
    return 14 * side + 5 * random.standard_normal(side.shape, np.float32), y


def report(classes: int) -> None:
    log_odds, y = pair_evidence(SAMPLES, classes)
    timed = log_odds[: MOST_CELLS // classes**2]
    rounds = 7 if len(timed) == SAMPLES else 1
    print(f"{classes} classes: coupling {SAMPLES:,} samples ({len(timed):,} timed)")
    for method in METHODS:
        combiner = fit_combiner(method, "none", classes, timed, y[: len(timed)])
        taken = seconds(partial(combiner.log_p, timed), rounds, time.process_time)
        print(f"  {method:32}{taken * SAMPLES / len(timed):8.3f} s")
    print(f"{classes} classes: fitting on {HELD_OUT:,} samples")
    fits = [("wu-lin-weng", name) for name in CALIBRATIONS if name != "none"] + [("learned", "none")]
    for method, calibration in fits:
        fit = partial(fit_combiner, method, calibration, classes, log_odds[:HELD_OUT], y[:HELD_OUT])
        print(f"  {f'{method}, {calibration}':32}{seconds(fit, rounds, time.process_time):8.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 100])
    for classes in parser.parse_args().classes:
        report(classes)


if __name__ == "__main__":
    main()
