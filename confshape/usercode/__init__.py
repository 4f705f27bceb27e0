"""A user's function or class, carried as source text. This package needs only the standard library."""

from confshape.usercode.code import Code
from confshape.usercode.signatures import signature_of

__all__ = ["Code", "signature_of"]
