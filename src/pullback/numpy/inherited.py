"""The constants, abstract types and helpers that are NumPy's own."""

from numpy import (
    array_repr,
    array_str,
    can_cast,
    character,
    complexfloating,
    dtype,
    e,
    euler_gamma,
    flexible,
    floating,
    generic,
    get_printoptions,
    index_exp,
    inexact,
    inf,
    integer,
    iterable,
    nan,
    newaxis,
    number,
    object_,
    pi,
    printoptions,
    s_,
    save,
    savez,
    set_printoptions,
    signedinteger,
    unsignedinteger,
)  # fmt: skip
from numpy.exceptions import ComplexWarning

__all__ = [
    "ComplexWarning", "array_repr", "array_str", "can_cast", "character", "complexfloating", "dtype", "e",
    "euler_gamma", "flexible", "floating", "generic", "get_printoptions", "index_exp", "inexact", "inf",
    "integer", "iterable", "nan", "newaxis", "number", "object_", "pi", "printoptions", "s_", "save", "savez",
    "set_printoptions", "signedinteger", "unsignedinteger",
]  # fmt: skip
