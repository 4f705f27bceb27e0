"""Times the stack beside the ways in which an expert would train many small networks on a GPU.

Each contender has a process of its own. They compile at the same time, and are then timed one after another.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from multiprocessing.connection import Connection

from benchmarks.gpu import torch_peers
from benchmarks.gpu.steps import (
    SAMPLES_PER_CLASS,
    TARGET_WORKLOADS,
    Workload,
    measure_nanoseconds,
    prepare_stack,
)

COMPILATION_TIMEOUT_SECONDS = 140
# A function that trains, and the number of samples that all networks read in one call of it.
Contender = tuple[Callable[[], object], int]


def prepare_confshape(workload: Workload) -> Contender:
    stack, sample_count = prepare_stack(workload, None, SAMPLES_PER_CLASS)
    return stack.train_epoch, sample_count


def prepare_jax(workload: Workload, **options: bool) -> Contender:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    from benchmarks.gpu.jax_peer import prepare_scan

    return prepare_scan(workload, **options)


def list_contenders(workload: Workload) -> dict[str, Callable[[Workload], Contender]]:
    contenders = {
        "confshape": prepare_confshape,
        "a CUDA graph for each network, on many streams": partial(
            torch_peers.prepare_streams, is_compiled=False
        ),
        "the same, with torch.compile": partial(torch_peers.prepare_streams, is_compiled=True),
        "vmap in one CUDA graph": partial(torch_peers.prepare_vmap, is_compiled=False),
        "vmap in one CUDA graph, with torch.compile": partial(torch_peers.prepare_vmap, is_compiled=True),
    }
    if workload.member_count > torch_peers.STREAM_COUNT:
        # More networks than streams only queue up, at the same time for each sample.
        contenders = {
            name: prepare
            for name, prepare in contenders.items()
            if getattr(prepare, "func", None) is not torch_peers.prepare_streams
        }
    if find_spec("jax"):
        contenders["JAX with vmap and scan"] = partial(prepare_jax, uses_shifts=False)
        if workload.network == "small-cnn":
            contenders["JAX with vmap and scan, convolving by shifts"] = partial(
                prepare_jax, uses_shifts=True
            )
    return contenders


def serve_contender(
    prepare: Callable[[Workload], Contender], workload: Workload, connection: Connection
) -> None:
    train, sample_count = prepare(workload)
    train()
    connection.send("ready")
    connection.recv()
    connection.send(measure_nanoseconds(train, sample_count))


def run_section() -> Iterator[tuple[str, bool | None]]:
    context = multiprocessing.get_context("spawn")
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    deadline = time.monotonic() + COMPILATION_TIMEOUT_SECONDS
    workers = {}
    for workload in TARGET_WORKLOADS:
        for name, prepare in list_contenders(workload).items():
            connection, child_connection = context.Pipe()
            process = context.Process(
                target=serve_contender, args=(prepare, workload, child_connection), daemon=True
            )
            process.start()
            child_connection.close()
            workers[workload, name] = process, connection
    for (workload, name), (process, connection) in list(workers.items()):
        try:
            if not connection.poll(max(0, deadline - time.monotonic())):
                raise TimeoutError
            connection.recv()
        except (EOFError, TimeoutError) as error:
            process.kill()
            del workers[workload, name]
            yield f"{workload}, {name}: not timed ({type(error).__name__})", False
    times = {}
    for (workload, name), (process, connection) in workers.items():
        connection.send("start")
        times[workload, name] = nanoseconds = connection.recv()
        process.join()
        yield (
            f"{workload}, {name}: {nanoseconds:,.1f} ns, {nanoseconds / times[workload, 'confshape']:.1f}x",
            None,
        )
