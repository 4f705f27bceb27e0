"""Typed failures of a batch. The kind decides whether and how the batch is retried."""

import re
from dataclasses import dataclass
from enum import Enum, auto

_GPU_OUT_OF_MEMORY = re.compile(
    r"CUDA (error: )?out of memory|HIP out of memory|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|RESOURCE_EXHAUSTED: Out of memory"
)
_CUDA_ERROR = re.compile(
    r"(CUDA|HIP|cuDNN) error|Error \[CUDA\]|CUDA_ERROR_|cudaError[A-Z]|CU(BLAS|DNN)_STATUS_"
)


class FailureKind(Enum):
    """Why a batch did not finish."""

    # The user's function raised an exception. A retry would raise it again.
    TASK_ERROR = auto()
    # The process died, or raised an exception that may be specific to it.
    WORKER_ERROR = auto()
    # Every later CUDA call in the same process would fail too.
    CUDA_ERROR = auto()
    GPU_OUT_OF_MEMORY = auto()
    HOST_OUT_OF_MEMORY = auto()
    TIMEOUT = auto()


@dataclass(frozen=True)
class TaskFailure:
    """The failure of a batch, with a `reason` for the user."""

    kind: FailureKind
    reason: str

    @property
    def is_out_of_memory(self) -> bool:
        return self.kind in (FailureKind.GPU_OUT_OF_MEMORY, FailureKind.HOST_OUT_OF_MEMORY)


def classify_error(error: BaseException, default: FailureKind) -> FailureKind:
    """Recognize out-of-memory and CUDA errors by their text, since each library has its own types.

    Args:
        error: The exception that a task raised.
        default: The kind of all other errors.
    """
    text = str(error)
    if _GPU_OUT_OF_MEMORY.search(text):
        return FailureKind.GPU_OUT_OF_MEMORY
    if isinstance(error, MemoryError) or "can't allocate memory" in text:
        return FailureKind.HOST_OUT_OF_MEMORY
    return FailureKind.CUDA_ERROR if _CUDA_ERROR.search(text) else default
