"""Processor time and peak memory of loading data of MNIST's shape, each measured in a process of its own.

python -m benchmarks.loading [FORMAT:SAMPLES ...]

The formats are npz, idx, parquet, csv and png. `refuse` is the time until a truncated copy is refused.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import peak_megabytes
from confshape.data.splits import outline, prepare
from confshape.errors import InputError

USUAL = [f"{form}:{n}" for form in ("npz", "idx", "parquet", "csv") for n in (60_000, 600_000)]
USUAL += ["png:6000", "png:60000"]
# Files repeat this many images, which makes them quick to write and no quicker to read.
BLOCK = 2000


def block() -> tuple[np.ndarray, np.ndarray]:
    """As in MNIST, a fifth of the pixels have ink."""
    random = np.random.default_rng(0)
    x = random.integers(256, size=(BLOCK, 28, 28), dtype=np.uint8) * (random.random((BLOCK, 28, 28)) < 0.2)
    return x, np.arange(BLOCK, dtype=np.uint8) % 10


def write_npz(folder: Path, copies: int) -> tuple[Path, Path]:
    """Each writer gives the data's path, and the file to truncate."""
    x, y = block()
    np.savez(path := folder / "data.npz", x=np.tile(x, (copies, 1, 1)), y=np.tile(y, copies))
    return path, path


def write_idx(folder: Path, copies: int) -> tuple[Path, Path]:
    for name, array in zip(("images-idx3", "labels-idx1"), block(), strict=True):
        shape = np.array([copies * BLOCK, *array.shape[1:]], ">u4").tobytes()
        (folder / f"train-{name}-ubyte").write_bytes(
            bytes([0, 0, 8, array.ndim]) + shape + array.tobytes() * copies
        )
    return folder, folder / "train-images-idx3-ubyte"


def frame():
    import pandas as pd

    x, y = block()
    return pd.DataFrame(x.reshape(BLOCK, -1)).add_prefix("pixel").assign(label=y)


def write_parquet(folder: Path, copies: int) -> tuple[Path, Path]:
    import pyarrow as pa
    from pyarrow import parquet

    parquet.write_table(pa.concat_tables([pa.table(frame())] * copies), path := folder / "data.parquet")
    return path, path


def write_csv(folder: Path, copies: int) -> tuple[Path, Path]:
    header, _, rows = frame().to_csv(index=False).encode().partition(b"\n")
    with (path := folder / "data.csv").open("wb") as file:
        file.writelines([header + b"\n", *[rows] * copies])
    return path, path


def write_png(folder: Path, copies: int) -> tuple[Path, Path]:
    from PIL import Image

    for number, (image, label) in enumerate(zip(*block(), strict=True)):
        Image.fromarray(image).save(encoded := io.BytesIO(), "png")
        (folder / str(label)).mkdir(exist_ok=True)
        for copy in range(copies):
            (folder / f"{label}/{copy}-{number}.png").write_bytes(encoded.getvalue())
    return folder, max((folder / "9").iterdir())


WRITERS = {"npz": write_npz, "idx": write_idx, "parquet": write_parquet, "csv": write_csv, "png": write_png}


def measure(path: str) -> str:
    """Times include starting Python and importing."""
    arguments = {"train": path, "size": (28, 28)}
    try:
        outline(**arguments)
    except InputError:
        return f"refuse {time.process_time():.1f} s"
    checked = time.process_time()
    held = sum(data.x.nbytes for data in prepare(**arguments, cache=Path()).sets.values())
    times = f"check {checked:.1f} s, load {time.process_time():.1f} s"
    return f"{times}, peak {peak_megabytes():,.0f} MB, held {held // 10**6} MB"


def in_new_process(*arguments: object) -> str:
    """A child starts with its parent's peak memory, so writing needs a process of its own too."""
    command = [sys.executable, "-m", "benchmarks.loading", *map(str, arguments)]
    return subprocess.check_output(command, text=True).strip()


def run(case: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path, last = in_new_process(case, "--write", folder).splitlines()
        sound = in_new_process("--measure", path)
        os.truncate(last, Path(last).stat().st_size - 100)
        return f"{case}: {sound}, {in_new_process('--measure', path)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=USUAL)
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        print(measure(given.measure))
    elif given.write:
        form, samples = given.cases[0].split(":")
        print(*WRITERS[form](given.write, int(samples) // BLOCK), sep="\n")
    else:
        for case in given.cases:
            print(run(case), flush=True)


if __name__ == "__main__":
    main()
