"""Element types and their promotion lattice."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from pullback.core.config import settings
from pullback.core.errors import TypePromotionError
from pullback.core.source import warn

# A NumPy dtype, or `KEY`. The two share the attributes that the code uses but no base class.
DType: TypeAlias = Any

BOOL = np.dtype(bool)
INT8, INT16, INT32, INT64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
# The tangent type of integers: it has one value and takes no space.
float0 = np.dtype([("float0", np.void, 0)])

BOOLEAN: frozenset[DType] = frozenset({BOOL})
SIGNED: frozenset[DType] = frozenset({INT8, INT16, INT32, INT64})
UNSIGNED: frozenset[DType] = frozenset({UINT8, UINT16, UINT32, UINT64})
HALF: frozenset[DType] = frozenset({BFLOAT16, FLOAT16})
FLOATING = HALF | {FLOAT32, FLOAT64}
COMPLEX: frozenset[DType] = frozenset({COMPLEX64, COMPLEX128})
INTEGER = SIGNED | UNSIGNED
INEXACT = FLOATING | COMPLEX
REAL = INTEGER | FLOATING
NUMBER = INTEGER | INEXACT
ANY = NUMBER | BOOLEAN


class extended(np.generic):  # noqa: N801 (a NumPy scalar type)
    """The scalar type above all element types that NumPy lacks."""


class prng_key(extended):  # noqa: N801 (a NumPy scalar type)
    """The scalar type of random keys."""


class ExtendedDType:
    """An element type that is stored as an ordinary one but has no arithmetic."""

    type: type
    name: str
    storage: np.dtype[Any]
    kind = "V"

    @property
    def itemsize(self) -> int:
        return self.storage.itemsize

    def __repr__(self) -> str:
        return self.name


class KeyDType(ExtendedDType):
    """A Threefry key. Its two words are stored as one, so that moving keys needs no rules of its own."""

    type = prng_key
    name = "key<fry>"
    storage = UINT64

    def __reduce__(self) -> str:
        return "KEY"


KEY = KeyDType()

# NumPy has equal dtypes that are different objects. Types use one of each, so that `is` compares them.
_THE_ONE: dict[DType, DType] = {dtype: dtype for dtype in (*ANY, float0)}
_NARROWED: dict[DType, DType] = {INT64: INT32, UINT64: UINT32, FLOAT64: FLOAT32, COMPLEX128: COMPLEX64}
PYTHON_SCALARS: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}


def storage_dtype(dtype: DType) -> DType:
    """Return the NumPy dtype in which elements of `dtype` are held."""
    if isinstance(dtype, ExtendedDType):
        return dtype.storage
    return BOOL if dtype is float0 else dtype


def narrow(dtype: DType) -> DType:
    """Return the 32-bit form of a 64-bit dtype, unless 64-bit types are enabled."""
    return dtype if settings.enable_x64 else _NARROWED.get(dtype, dtype)


def as_dtype(spec: Any) -> DType:
    """Return the dtype that `spec` names, at its full width."""
    try:
        dtype = spec if isinstance(spec, ExtendedDType) else np.dtype(spec)
    except TypeError:
        if not isinstance(spec, int | float):
            raise
        raise TypeError(
            f"Cannot interpret '{spec}' as a data type: a number stands where the dtype goes. Give a shape "
            "as one tuple, as in zeros((2, 3)), elements as one list, and options such as maxval by keyword."
        ) from None
    return _THE_ONE.get(dtype, dtype)


def canonicalize_dtype(dtype: Any, allow_extended_dtype: bool = False) -> DType:
    """Return the dtype that arrays have when `dtype` is asked for under the current settings."""
    if isinstance(dtype, ExtendedDType) and not allow_extended_dtype:
        raise ValueError(f"canonicalize_dtype: {dtype} is an extended dtype. Pass allow_extended_dtype=True.")
    return narrow(as_dtype(dtype))


def requested_dtype(spec: Any, name: str) -> DType:
    """Check the `dtype` argument of the function `name`; warn if a 64-bit request is narrowed."""
    dtype = as_dtype(spec)
    if dtype not in ANY and dtype is not KEY and dtype != float0:
        if isinstance(dtype, ExtendedDType):
            raise TypeError(f"{name}: user-defined extended dtypes are not supported. Use a numeric dtype.")
        if dtype.type.__module__ == "ml_dtypes":
            raise TypeError(f"{name}: the dtype {dtype} is not supported. Use bfloat16, float16 or int8.")
        raise TypeError(f"{name}: arrays hold booleans and numbers, not {dtype}. Choose a numeric dtype.")
    narrowed = narrow(dtype)
    if narrowed is not dtype and not (isinstance(spec, type) and spec in PYTHON_SCALARS):
        warn(
            f"Explicitly requested dtype {dtype} in {name} is not available and becomes {narrowed}. "
            'Call jax.config.update("jax_enable_x64", True) first to get 64-bit types.',
        )
    return narrowed


def default_int() -> DType:
    """Return the dtype of a Python integer."""
    return narrow(INT64)


def default_float() -> DType:
    """Return the dtype of a Python float."""
    return narrow(FLOAT64)


def real_dtype(dtype: DType) -> DType:
    """Return the dtype of the real part."""
    return {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}.get(dtype, dtype)


def inexact_dtype(dtype: DType) -> DType:
    """Return the floating or complex dtype in which to compute with values of `dtype`."""
    if dtype in INEXACT:
        return dtype
    return FLOAT64 if dtype.itemsize == 8 else FLOAT32


def complex_dtype(dtype: DType) -> DType:
    """Return the complex dtype that can hold values of `dtype`."""
    return COMPLEX128 if real_dtype(inexact_dtype(dtype)) == FLOAT64 else COMPLEX64


def unsigned_dtype(dtype: DType) -> DType:
    """Return the unsigned integer dtype of the same width."""
    return np.dtype(f"u{dtype.itemsize}")


def signed_dtype(dtype: DType) -> DType:
    """Return the signed integer dtype of the same width."""
    return np.dtype(f"i{dtype.itemsize}")


def tangent_dtype(dtype: DType) -> DType:
    """Return the dtype of the tangents of `dtype`."""
    return dtype if dtype in INEXACT else float0


def epsilon(dtype: DType) -> float:
    """Return the distance from 1 to the next larger number."""
    return float(ml_dtypes.finfo(dtype).eps)  # type: ignore[no-untyped-call]


def extremes(dtype: DType) -> tuple[Any, Any]:
    """Return the least and the greatest value of `dtype`."""
    if dtype in INTEGER:
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


def issubdtype(arg1: Any, arg2: Any) -> bool:
    """Tell whether a dtype lies at or below another in NumPy's hierarchy, with bfloat16 and keys in it."""
    child, parent = _scalar_type(arg1), _scalar_type(arg2)
    if child is ml_dtypes.bfloat16 and parent in (np.floating, np.inexact, np.number):
        return True
    return issubclass(child, parent)


def _scalar_type(spec: Any) -> type:
    is_scalar_type = isinstance(spec, type) and issubclass(spec, np.generic)
    return spec if is_scalar_type else as_dtype(spec).type  # type: ignore[no-any-return]


# The lattice, as each node's nearest upper neighbours. Strings stand for the weak types of Python scalars.
_ABOVE: dict[Any, list[Any]] = {
    BOOL: ["int"],
    "int": [UINT8, INT8],
    UINT8: [UINT16, INT16],
    UINT16: [UINT32, INT32],
    UINT32: [UINT64, INT64],
    UINT64: ["float"],
    INT8: [INT16],
    INT16: [INT32],
    INT32: [INT64],
    INT64: ["float"],
    "float": [BFLOAT16, FLOAT16, "complex"],
    BFLOAT16: [FLOAT32],
    FLOAT16: [FLOAT32],
    FLOAT32: [FLOAT64, COMPLEX64],
    FLOAT64: [COMPLEX128],
    "complex": [COMPLEX64],
    COMPLEX64: [COMPLEX128],
    COMPLEX128: [],
}
_WEAK_WIDEST = {"int": INT64, "float": FLOAT64, "complex": COMPLEX128}


@cache
def _upper_bounds(node: Any) -> frozenset[Any]:
    return frozenset({node}).union(*map(_upper_bounds, _ABOVE[node]))


def _node(dtype: DType, weak: bool) -> Any:
    if not weak or dtype == BOOL:
        return dtype
    return "int" if dtype in INTEGER else "float" if dtype in FLOATING else "complex"


def _least_upper_bound(nodes: list[Any]) -> Any:
    common = frozenset.intersection(*map(_upper_bounds, nodes))
    return next(node for node in common if _upper_bounds(node) == common)


@cache
def _join(types: frozenset[tuple[DType, bool]], strict: bool) -> tuple[DType, bool]:
    dtypes = {dtype for dtype, _ in types}
    all_weak = all(weak for _, weak in types)
    if len(dtypes) == 1:
        return dtypes.pop(), all_weak
    names = " and ".join(sorted(map(str, dtypes)))
    if not dtypes <= ANY:
        raise TypePromotionError(f"The dtypes {names} have no common type. Convert one of the operands.")
    top = _least_upper_bound([_node(dtype, weak and not all_weak) for dtype, weak in types])
    if strict and any(dtype != top for dtype, weak in types if not weak):
        raise TypePromotionError(
            f"The dtypes {names} do not mix under jax_numpy_dtype_promotion='strict'. "
            "Convert one operand with astype, or set the option to 'standard'."
        )
    return (_WEAK_WIDEST[top], True) if isinstance(top, str) else (top, all_weak)


def join(*types: tuple[DType, bool]) -> tuple[DType, bool]:
    """Return the dtype and the weakness that values of the given dtypes and weaknesses promote to."""
    dtype, weak = _join(frozenset(types), settings.numpy_dtype_promotion == "strict")
    return narrow(dtype), weak
