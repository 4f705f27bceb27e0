"""Time and peak memory of predicting a long CSV file, beside a script with pandas and PyTorch.

    python -m benchmarks.predict_table [--rows N]

Each contender is a new process with one compute thread, since threads that spin-wait inflate CPU time.
The table has an id, 18 numeric and 2 categorical columns, and the model is the default `mlp` with 3 classes.
No cost depends on the weights.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from confshape.data.splits import prepare
from confshape.methods.decision import offset_rule
from confshape.model.folder import save
from confshape.model.parts import Network, Parts
from confshape.training.architectures import Architecture
from confshape.training.families import NETWORKS
from confshape.training.plain import plain_module

CLASSES = ["cracked", "ok", "worn"]
TRAINING_ROW_COUNT = 1000
PEER_SCRIPT = """
import pandas as pd, torch
from torch import nn
table = pd.get_dummies(pd.read_csv("table.csv", index_col="id"), dtype="float32")
x = torch.tensor(((table - table.mean()) / table.std()).to_numpy("float32"))
model = nn.Sequential(nn.Linear(x.shape[1], 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 3))
with torch.inference_mode():
    p = torch.cat([model(batch) for batch in x.split(4096)]).double().softmax(1).numpy()
pd.DataFrame(p, table.index).assign(label=p.argmax(1)).to_csv("output.csv")
"""
COMMAND = ["-m", "confshape", "predict", "model", "table.csv"]
CONTENDERS = {
    "predict --csv": [*COMMAND, "--csv", "output.csv"],
    "predict --json": [*COMMAND, "--json"],
    "predict": COMMAND,
    "load().predict": ["-c", "import confshape; confshape.load('model').predict('table.csv')"],
    "confshape.predict": ["-c", "import confshape; confshape.predict('model', 'table.csv')"],
    "pandas and PyTorch": ["-c", PEER_SCRIPT],
}
# A child's peak memory includes its parent's at the fork, so a small process starts each contender.
LAUNCHER_SCRIPT = """
import json, resource, subprocess, sys, time
start = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([time.monotonic() - start, usage.ru_utime + usage.ru_stime, peak_bytes]))
"""


def write_inputs(directory: Path, row_count: int) -> None:
    """Write `table.csv` and an exported `model` into `directory`."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(row_count, 18))).add_prefix("x")
    table = table.round(dict.fromkeys(table.columns[:16], 4))
    table["line"] = generator.choice(list("ABCDE"), row_count)
    table["shift"] = generator.choice(["day", "night"], row_count)
    table.to_csv(directory / "table.csv", index_label="id")
    training_table = table[:TRAINING_ROW_COUNT].assign(label=generator.choice(CLASSES, TRAINING_ROW_COUNT))
    training_table.to_csv(directory / "train.csv", index_label="id")
    splits = prepare(train=str(directory / "train.csv"), cache=directory)
    architecture = Architecture("mlp", NETWORKS["mlp"].widths, splits.preprocessing["shape"], len(CLASSES))
    weights = {name: tensor.numpy() for name, tensor in plain_module(architecture).state_dict().items()}
    networks = (Network(architecture, weights, "classes"),)
    rule = offset_rule(np.zeros(len(CLASSES)))
    save(Parts(splits.labels, splits.preprocessing, networks, None, rule, {}), directory / "model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help=f"at least {TRAINING_ROW_COUNT}")
    row_count = parser.parse_args().rows
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as directory:
        write_inputs(Path(directory), row_count)
        print(f"{row_count:,} rows, {Path(directory, 'table.csv').stat().st_size / 1e6:.0f} MB", flush=True)
        for name, arguments in CONTENDERS.items():
            command = [sys.executable, "-c", LAUNCHER_SCRIPT, sys.executable, *arguments]
            seconds, cpu_seconds, peak_bytes = json.loads(subprocess.check_output(command, cwd=directory))
            print(
                f"{name:20}{seconds:6.1f} s{cpu_seconds:6.1f} s of CPU{peak_bytes / 1e6:7.0f} MB", flush=True
            )


if __name__ == "__main__":
    main()
