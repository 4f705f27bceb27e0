"""Ray Tune, Optuna and MLflow, wired as in their tutorials.

With `tuned`, workers are reused and keep their data, batches are cut from tensors, images are
channels-last, and denormal numbers are flushed. torch.compile is left out: it makes these networks slower.
"""

import sys

import ray
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch

from benchmarks.peers.training import FLOORS, fit, read_work


def trial(config: dict, folder: str, tuned: bool) -> None:
    for metrics in fit(
        folder, read_work(folder)["points"][config["point"]] if "point" in config else config, tuned
    ):
        tune.report(metrics)


def main(folder: str, style: str = "tutorial") -> None:
    work, tuned = read_work(folder), style == "tuned"
    space, queued = {"floor": tune.uniform(*FLOORS)}, None
    if work["points"]:
        # Queued, since a parallel GridSampler may repeat points.
        numbers = list(range(work["trials"]))
        space, queued = {"point": tune.choice(numbers)}, [{"point": number} for number in numbers]
    resources = {"cpu": 1, "gpu": int(work.get("device") == "cuda")}
    ray.init(num_cpus=work["cores"], include_dashboard=False)
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(trial, folder=folder, tuned=tuned), resources),
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="error",
            mode="min",
            search_alg=OptunaSearch(points_to_evaluate=queued, seed=0),
            num_samples=work["trials"],
            reuse_actors=tuned,
        ),
        run_config=tune.RunConfig(
            storage_path=f"{folder}/ray",
            callbacks=[MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="peer")],
            verbose=0,
        ),
    ).fit()
    sys.exit(results.num_errors)


if __name__ == "__main__":
    main(*sys.argv[1:])
