"""The signature of a user's function, whatever its annotations name."""

import inspect
import sys
from typing import Any


def signature_of(function: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations would be evaluated just now, and may name what is imported only for a type checker.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
