"""The built-in data sets. Their descriptions need no file, so a sweep can be checked without a download."""

from confshape.data.builtin.catalogue import BUILTIN
from confshape.data.builtin.published import Builtin

__all__ = ["BUILTIN", "Builtin"]
