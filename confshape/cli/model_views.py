"""A model's confusion matrix as text."""

from typing import Any

import numpy as np

from confshape.cli import tables
from confshape.methods.confusion import mistakes
from confshape.results.formatting import count, metric


def matrix(found: dict[str, Any]) -> str:
    wrong, total = mistakes(np.array(found["counts"]))
    error = f"Error: {metric('', found['error'])} ({wrong:,} of {count(total, 'sample')})"
    return f"{tables.matrix(found['labels'], found['counts']).plain}\n\n{error}"
