"""Time to persist and read back the results of one large pairwise sweep.

python -m benchmarks.store [--results 900] [--threads 8]
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from confshape.home import Home, digest
from confshape.store.fit_result import FitResult, TrainingStatistics
from confshape.store.result_store import ResultStore


def make_results(result_count: int) -> list[FitResult]:
    """Return results of the size of an MNIST pair network: 9,500 weights, logits for 16,000 samples."""
    generator = np.random.default_rng(0)
    weights = {f"layer{index}": generator.random(1187, np.float32) for index in range(8)}
    logits = {name: generator.random((8000, 2), np.float32) for name in ("validation", "test")}
    curves = {name: generator.random(20).tolist() for name in ("objective", "error", "loss")}
    statistics = TrainingStatistics("cpu", curves)
    return [FitResult(digest(index), statistics, weights, logits) for index in range(result_count)]


def print_duration(title: str, work: Callable[[], object]) -> None:
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    work()
    cpu_seconds = time.process_time() - start_cpu_time
    print(f"{title}: {time.perf_counter() - start_time:.3f} s; processor time {cpu_seconds:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=900)
    parser.add_argument("--threads", type=int, default=8)
    arguments = parser.parse_args()
    results = make_results(arguments.results)
    keys = [result.key for result in results]
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(arguments.threads) as pool:
        store = ResultStore(Home(Path(directory)), {"validation": "a", "test": "b"})
        print_duration("Find absent", lambda: [(store.is_ready(key), store.get_stage(key)) for key in keys])
        print_duration("Write", lambda: list(pool.map(store.add_result, results)))
        print_duration("Find present", lambda: list(map(store.is_ready, keys)))
        print_duration("Read statistics", lambda: list(map(store.load_statistics, keys)))
        print_duration("Read logits", lambda: list(map(store.load_logits, keys)))


if __name__ == "__main__":
    main()
