"""Time a full training step (gather, forward, loss, backward, optimiser) beside stock PyTorch, on one core.

    python -m benchmarks.step
    python -m benchmarks.step --dropout 0.25 0.5 --avx2
    python -m benchmarks.step --network softmax --outputs 10 --optimizer adagrad --user-matrices

Contenders take turns, and each one's figure is its median over the rounds, in CPU time. Samples are random
bytes: no step's cost depends on their values. All contenders share a process, and so a warm memory allocator.
"""

import argparse
import os
import sys
from collections.abc import Callable

import torch

from benchmarks import limit, plain
from benchmarks.timing import peak_megabytes, taking_turns
from confshape.data.dataset import Dataset
from confshape.training.architectures import Architecture
from confshape.training.config import Member, Recipe
from confshape.training.families import NETWORKS
from confshape.training.optimizers import OPTIMIZERS
from confshape.training.sizing import seconds_per_sample, stack_size
from confshape.training.trainer import Stack

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # torch.compile's cache would hand back code that it made for AVX-512, which crashes when built for AVX2.
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
    "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
}
PLAIN, OURS = "plain loop", "confshape"

# A function that trains an epoch, and the number of networks that it trains.
Contender = tuple[plain.Epoch, int]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--network", choices=NETWORKS, default="small-cnn")
    parser.add_argument("--widths", type=int, nargs="+", help="default: the network's own")
    parser.add_argument("--shape", type=int, nargs="+", default=[1, 28, 28], help="of one sample")
    parser.add_argument("--outputs", type=int, default=2)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="adadelta")
    parser.add_argument("--batch-size", type=int, help="default: the optimiser's own")
    parser.add_argument("--dropout", type=float, nargs=2, default=[0.0, 0.0])
    parser.add_argument("--members", type=int, help="default: as many as a sweep would stack")
    parser.add_argument("--same-seed", action="store_true", help="members share their batches, as in a grid")
    parser.add_argument(
        "--user-matrices", action="store_true", help="a grid of floors, against the plain loop"
    )
    parser.add_argument("--steps", type=int, default=20, help="in a round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--quick", action="store_true", help="leave out vmap, grouping and torch.compile")
    parser.add_argument("--avx2", action="store_true", help="keep every contender from using AVX-512")
    options = parser.parse_args()
    if options.user_matrices:
        options.quick = options.same_seed = True
    return options


def make_recipe(options: argparse.Namespace) -> Recipe:
    widths = options.widths or NETWORKS[options.network].widths
    architecture = Architecture(options.network, tuple(widths), tuple(options.shape), options.outputs)
    defaults = OPTIMIZERS[options.optimizer].defaults
    batch_size, epochs = options.batch_size or defaults["batch_size"], options.rounds + 1
    objective = "confusion" if options.user_matrices else "cross-entropy"
    return Recipe(
        architecture, options.optimizer, "constant", batch_size, epochs, objective, defaults["loss_scale"]
    )


def user_matrix(options: argparse.Namespace, floor: float) -> tuple[tuple[float, ...], ...] | None:
    classes = range(options.outputs)
    matrix = tuple(tuple(1.0 if i == j else floor for j in classes) for i in classes)
    return matrix if options.user_matrices else None


def make_stack(recipe: Recipe, data: Dataset, options: argparse.Namespace) -> Contender:
    classes, rate = tuple(range(options.outputs)), OPTIMIZERS[recipe.optimizer].defaults["learning_rate"]
    seeds = [0 if options.same_seed else n for n in range(options.members or stack_size(recipe, "cpu"))]
    members = [
        Member(classes, seed, rate, 0.0, *options.dropout, user_matrix(options, (n + 1) / 1000))
        for n, seed in enumerate(seeds)
    ]
    return Stack(recipe, members, data, None).train_epoch, len(members)


def make_peers(recipe: Recipe, data: Dataset, options: argparse.Namespace) -> dict[str, Contender]:
    matrix = torch.tensor(user_matrix(options, 0.05)) if options.user_matrices else None
    task = plain.Task.of(recipe, data, tuple(options.dropout), matrix)
    convolves = recipe.architecture.layers[0].convolves
    peers = {PLAIN: (plain.loop(task), 1)}
    if convolves:
        peers["channels-last"] = plain.loop(task, channels_last=True), 1
    if not options.quick:
        peers["torch.compile"] = plain.loop(task, compiled=True), 1
        peers["vmap x8"] = plain.vmapped(task, 8), 8
    if convolves and not options.quick:
        peers["compile, channels-last"] = plain.loop(task, channels_last=True, compiled=True), 1
        peers |= {f"grouped x{count}": (plain.grouped(task, count), count) for count in (2, 4, 8)}
    return peers


def warmed_up(name: str, epoch: Callable[[], None]) -> bool:
    try:
        epoch()
    except torch._dynamo.exc.TorchDynamoException as error:
        # torch.compile needs a C++ compiler.
        print(f"{name} cannot run here: {str(error).splitlines()[0]}")
        return False
    return True


def main() -> None:
    options = parse_arguments()
    if options.avx2 and not AVX2.items() <= os.environ.items():
        # The libraries read these settings when they load.
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **AVX2})
    torch.set_num_threads(1)
    recipe = make_recipe(options)
    data = plain.random_data(recipe.architecture, options.steps * recipe.batch_size)
    epoch, members = make_stack(recipe, data, options)
    epoch()
    # Read before any peer has run, so that it is the stack's alone.
    memory = peak_megabytes()
    peers = {
        name: peer for name, peer in make_peers(recipe, data, options).items() if warmed_up(name, peer[0])
    }
    contenders = peers | {OURS: (epoch, members)}
    seconds = taking_turns({name: each for name, (each, _) in contenders.items()}, options.rounds)
    times = {name: seconds[name] / count for name, (_, count) in contenders.items()}

    print(f"{recipe.architecture}, batch {recipe.batch_size}, {torch.backends.cpu.get_cpu_capability()}")
    for name, each in times.items():
        print(f"  {name:24}{each / len(data) * 1e6:10.3f} us per sample and network")
    best = min(peers, key=times.__getitem__)
    print(
        f"A stack of {members} is {times[PLAIN] / times[OURS]:.2f}x as fast as the plain loop, "
        f"and {times[best] / times[OURS]:.2f}x as fast as the best peer ({best})."
    )
    peak = limit.multiply_adds_per_second()
    least = limit.multiply_adds_per_sample(recipe.architecture) / peak
    print(
        f"At the core's peak of {peak / 1e9:.1f} G multiply-adds a second, the arithmetic alone takes "
        f"{least * 1e6:.2f} us; the stack takes {times[OURS] / len(data) / least:.2f}x that."
    )
    estimate = seconds_per_sample(recipe, "cpu") * 1e6
    print(f"Peak memory, libraries included: {memory:.0f} MB. The cost model expected {estimate:.3f} us.")


if __name__ == "__main__":
    main()
