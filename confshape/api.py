"""The Python twin of each command. Each imports only what it needs, to keep the quick ones quick."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from confshape.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

    from confshape.home import Home
    from confshape.papers.comparison import Comparison
    from confshape.results.analysis import Analysis
    from confshape.results.confusion import Confusion
    from confshape.results.leaderboard import Leaderboard
    from confshape.results.pick import Pick
    from confshape.results.summary import SweepResult
    from confshape.results.ui import Server
    from confshape.store.trial_log import TrialLog
    from confshape.sweep.doctor.findings import Diagnosis
    from confshape.sweep.file.definition import Definition
    from confshape.sweep.file.estimate import Estimate
    from confshape.sweep.file.loading import Overrides, SweepInput
    from confshape.sweep.remote.cluster import Submission

HomePath = str | PathLike[str] | None


def init(
    data: str | PathLike[str] = "digits", out: str | PathLike[str] = "sweep.yaml", *, home: HomePath = None
) -> Path:
    """Looks at the data, a built-in name or a path, and writes a commented, runnable sweep file."""
    from confshape.home import Home
    from confshape.sweep.file.starter import write_starter

    write_starter(fspath(data), Path(out), Home.find(home))
    return Path(out)


def examples() -> list[dict[str, Any]]:
    """The sweep files and worked examples that come with confshape: each one's `name`, `about` and `path`."""
    from confshape.sweep.file.shipped import examples

    return [{"name": name, "about": each.about, "path": str(each.sweep)} for name, each in examples().items()]


def copy_examples(names: str | Sequence[str], out: str | PathLike[str] = ".") -> list[Path]:
    """Copies examples into the folder `out`, and returns the files. A changed copy is never replaced."""
    from confshape.sweep.file.shipped import copy

    return copy(_listed(names), Path(out))


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def schema() -> dict[str, Any]:
    """The JSON Schema of sweep files."""
    from confshape.sweep.file.editor import json_schema

    return json_schema()


def run(
    sweep: SweepInput,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    home: HomePath = None,
    progress: bool = True,
) -> SweepResult:
    """Starts a sweep, or continues it, and returns its results.

    `sweep` is the path of a sweep file, or a mapping with the same keys. `overrides` changes single keys,
    as `{"parameters.epochs": 2}` or `["parameters.epochs=2"]`. `address` names a Ray cluster. With
    that of its dashboard, `http://HEAD:8265`, the sweep runs there as a job and its results are fetched.
    """
    from confshape.home import Home
    from confshape.sweep.remote.addresses import parse_jobs_address

    console = _console(progress)
    definition = _load(sweep, overrides, Home.find(home), console)
    if url := parse_jobs_address(address):
        from confshape.sweep.remote.resolver import create_cluster_handle

        return create_cluster_handle(definition.spec.name, url, Home.find(home), console).run(definition)

    from confshape.sweep.running.driver import run_sweep

    return run_sweep(definition, Home.find(home), address, console)


def submit(
    sweep: SweepInput,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    home: HomePath = None,
    progress: bool = True,
) -> Submission:
    """Starts or continues a sweep as a job on a cluster, as `run` does, and returns without waiting."""
    from confshape.home import Home
    from confshape.sweep.remote.addresses import require_jobs_address
    from confshape.sweep.remote.resolver import create_cluster_handle

    url, console = require_jobs_address(address), _console(progress)
    definition = _load(sweep, overrides, Home.find(home), console)
    return create_cluster_handle(definition.spec.name, url, Home.find(home), console).submit(definition)


def follow(
    name: str, *, address: str | None = None, home: HomePath = None, progress: bool = True
) -> SweepResult:
    """Waits for a sweep that runs on a cluster or in another process, and returns its results."""
    from confshape.home import Home
    from confshape.sweep.remote.resolver import resolve_sweep_handle

    return resolve_sweep_handle(name, address, Home.find(home), _console(progress)).follow()


def stop(
    name: str, *, address: str | None = None, home: HomePath = None, progress: bool = True
) -> SweepResult:
    """Stops a sweep that runs on a cluster or in another process, and returns its results so far."""
    from confshape.home import Home
    from confshape.sweep.remote.resolver import resolve_sweep_handle

    return resolve_sweep_handle(name, address, Home.find(home), _console(progress)).stop()


def fetch(
    name: str, *, address: str | None = None, home: HomePath = None, progress: bool = True
) -> SweepResult:
    """Copies a sweep's results and networks from a cluster into the home, also while it runs."""
    from confshape.home import Home
    from confshape.sweep.remote.resolver import create_cluster_handle

    return create_cluster_handle(name, address, Home.find(home), _console(progress)).fetch()


def _console(progress: bool) -> Console:
    from confshape.results.terminal import plain_console

    return plain_console(stderr=True, quiet=not progress)


def _load(sweep: SweepInput, overrides: Overrides, home: Home, console: Console) -> Definition:
    from confshape.sweep.file.estimate import estimate
    from confshape.sweep.file.loading import load

    definition = load(sweep, overrides, home)
    for note in estimate(definition).notes:
        console.print(f"Note: {note}")
    return definition


def retry(
    name: str, *, address: str | None = None, home: HomePath = None, progress: bool = True
) -> SweepResult:
    """Continues a sweep as it was last run, and trains its failed trials again."""
    from confshape.sweep.remote.addresses import parse_jobs_address
    from confshape.sweep.remote.resolver import create_cluster_handle
    from confshape.sweep.running.continuation import stored_definition
    from confshape.sweep.running.driver import run_sweep

    found, trial_log = _open(name, home)
    console = _console(progress)
    if url := parse_jobs_address(address):
        return create_cluster_handle(name, url, found, console).run(stored_definition(trial_log), retry=True)
    return run_sweep(stored_definition(trial_log), found, address, console, retry=True)


def replay(name: str, trial: int | str, *, device: str = "cpu", home: HomePath = None) -> dict[str, Any]:
    """Trains one trial again in this process, without Ray or MLflow, and stores nothing.

    Errors are raised where they happen. It returns the `recorded` and `replayed` state, reason and metrics.
    """
    from confshape.sweep.running.replaying import replay

    return replay(*_open(name, home), trial, device)


def delete(name: str, *, home: HomePath = None) -> dict[str, Any]:
    """Deletes a sweep, its MLflow runs, and the networks that no other sweep uses."""
    from confshape.sweep.deletion import delete_sweep

    return delete_sweep(*_open(name, home))


def check(sweep: SweepInput, overrides: Overrides = (), *, home: HomePath = None) -> Estimate:
    """Validates a sweep and says what it will take. It starts nothing and downloads nothing."""
    from confshape.home import Home
    from confshape.sweep.file.estimate import estimate
    from confshape.sweep.file.loading import load
    from confshape.sweep.running.continuation import obstacle
    from confshape.sweep.running.workloads import borrowed_by

    found = Home.find(home)
    definition = load(sweep, overrides, found)
    borrowed_by(definition, {}, found)
    estimated = estimate(definition)
    if cause := obstacle(definition, found):
        estimated.notes.append(f"`run` will refuse it in this home. {cause}")
    return estimated


def _open(name: str, home: HomePath) -> tuple[Home, TrialLog]:
    from confshape.home import Home
    from confshape.store.trial_log import TrialLog

    found = Home.find(home)
    return found, TrialLog.read_existing(found, name)


def list_sweeps(*, home: HomePath = None) -> list[dict[str, Any]]:
    """Each sweep's name, state, counts of trials and best result, oldest first."""
    from confshape.home import Home
    from confshape.results.summary import SweepResult
    from confshape.store.trial_log import TrialLog

    trial_logs = [trial_log.read() for trial_log in TrialLog.list_logs(Home.find(home))]
    trial_logs.sort(key=lambda trial_log: trial_log.header.created)
    return [
        SweepResult.from_trial_log(trial_log).overview(trial_log.header.trial_count)
        for trial_log in trial_logs
    ]


def show(name: str, *, home: HomePath = None) -> SweepResult:
    """A sweep's results, also while it runs."""
    from confshape.results.summary import SweepResult

    return SweepResult.from_trial_log(_open(name, home)[1])


def leaderboard(
    name: str,
    *,
    where: Sequence[str] = (),
    sort: str | None = None,
    reverse: bool = False,
    home: HomePath = None,
) -> Leaderboard:
    """The `.trials` that meet conditions like `"test/error<2%"`, by rank or by the column `sort`."""
    from confshape.results.leaderboard import Leaderboard

    return Leaderboard.of(show(name, home=home), _listed(where), sort, reverse)


def confusion(
    name: str,
    trial: int | str = "best",
    *,
    split: str | None = None,
    baseline: int | str | None = None,
    home: HomePath = None,
) -> Confusion:
    """A trial's matrix, less that of `baseline`. Each is a number, an MLflow run's id, or "best"."""
    from confshape.results.confusion import Confusion

    return Confusion.of(show(name, home=home), trial, split, baseline)


def report(
    name: str, out: str | PathLike[str] | None = None, *, samples: bool = True, home: HomePath = None
) -> Path:
    """Writes one HTML page that needs no network. With `samples`, it holds misclassified data."""
    from confshape.sweep.reporting import write_report

    return write_report(*_open(name, home), None if out is None else Path(out), samples, _console(True))


def analyze(
    name: str, *, trial: int | None = None, split: str | None = None, home: HomePath = None
) -> Analysis:
    """The pivots of a trial (by default the leader), and what each swept number costs in total error."""
    from confshape.results.analysis import analyze

    return analyze(show(name, home=home), trial, split)


def pick(
    name: str,
    out: str | PathLike[str] | None = None,
    *,
    trial: int | str | None = None,
    repeat: int = 0,
    overrides: Overrides = (),
    pool: Sequence[str] = (),
    onnx: bool = False,
    register: str | None = None,
    alias: str = "champion",
    home: HomePath = None,
) -> Pick:
    """Says which model to take and why, and exports it to the folder `out`.

    It takes the best trial, or `trial`: a number or an MLflow run's id. With `overrides` of the second
    stage, or a `pool` of sweeps whose networks are all candidates, it chooses afresh from stored networks.
    """
    from dataclasses import replace

    from confshape.model.folder import check_target, save
    from confshape.results.tracking import registry, tracking_uri
    from confshape.sweep.networks.picking import Picker

    if out is None and (onnx or register):
        raise InputError("Writing ONNX or registering a model needs a folder to export to: add --out DIR.")
    if register:
        registry.check_names(register, alias)
    found, trial_log = _open(name, home)
    picker = Picker(found, trial_log)
    if out is not None:
        check_target(Path(out), onnx)
    picked, parts = picker.pick(trial, repeat, overrides, _listed(pool))
    if out is None:
        return picked
    save(parts, Path(out), onnx)
    if register:
        uri = tracking_uri(found.path)
        registry.register(uri, found.artifacts, Path(out), name, picked.run_id, register, alias)
    return replace(picked, out=str(out), registered=register and f"models:/{register}@{alias}")


def reproduce(
    experiments: str | Sequence[str] = "all",
    out: str | PathLike[str] | None = None,
    *,
    reduced: bool = False,
    address: str | None = None,
    home: HomePath = None,
    progress: bool = True,
) -> Comparison:
    """Runs experiments of the two papers, and sets their figures beside ours, in `out` as Markdown.

    `pairwise`, `shaping` and `all` name sets of them. With `reduced`, those that take two cores more than
    half an hour are made smaller.
    """
    from functools import partial

    from confshape.home import Home, check_file, write_atomically
    from confshape.papers.reproducing import reproduce

    if out is not None:
        check_file(Path(out), "papers.md")
    run_one = partial(run, address=address, home=home, progress=progress)
    comparison = reproduce(_listed(experiments), reduced, run_one, Home.find(home), _console(progress))
    if out is not None:
        write_atomically(Path(out), comparison.to_markdown().encode())
    return comparison


def ui(*, port: int | None = None, home: HomePath = None) -> AbstractContextManager[Server]:
    """Serves the MLflow UI on loopback during a `with` block: `with ui() as server: server.url`."""
    from confshape.home import Home
    from confshape.results.tracking import tracking_uri
    from confshape.results.ui import serve

    found = Home.find(home)
    found.create()
    return serve(tracking_uri(found.path), port)


def doctor(*, address: str | None = None, home: HomePath = None) -> Diagnosis:
    """Examines devices, cluster, storage and tracking. `.ok` is false if there are `.problems`."""
    from confshape.home import Home
    from confshape.sweep.doctor.examination import diagnose

    return diagnose(Home.find(home), address)
