"""Runs every benchmark of speed, one after another. On two cores that takes about three hours.

python -m benchmarks [NAME ...]
"""

import subprocess
import sys

NAMES = (
    "step",
    "shapes",
    "predict",
    "predict_table",
    "features",
    "loading",
    "coupling",
    "store",
    "scale",
    "search",
    "sweeps",
)

for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
