"""What a row of the table of primitives is, and how it expands into examples."""

from dataclasses import dataclass, field
from math import inf, nan, prod

import ml_dtypes
import numpy as np

from pullback.core import dtypes
from pullback.core.dtypes import BOOL, COMPLEX, INEXACT, INTEGER, KEY
from pullback.core.primitive import as_list, builtin_primitives
from pullback.core.values import constant


@dataclass(frozen=True)
class Operand:
    """Random numbers between `low` and `high`. With a `dtype` of its own, it is an index or a mask."""

    shape: tuple = ()
    low: float = -4
    high: float = 4
    dtype: object = None

    def draw(self, rng, dtype):
        dtype = dtypes.storage_dtype(dtype) if self.dtype is None else np.dtype(self.dtype)
        if dtype == BOOL:
            return np.asarray(rng.random(self.shape) < 0.5)
        if dtype in INTEGER:
            least, greatest = dtypes.extremes(dtype) if self.dtype is None else (self.low, self.high)
            wide = rng.integers(least, greatest, self.shape, dtype, endpoint=True)
            # Small numbers make the ties, the useful shifts and the exact quotients that large ones miss.
            small = rng.integers(max(least, -9), min(greatest, 9), self.shape, dtype, endpoint=True)
            return np.where(rng.random(self.shape) < 0.5, small, wide)
        imaginary = 1j * rng.uniform(0.1, 1, self.shape) * rng.choice([-1, 1]) if dtype in COMPLEX else 0
        return np.asarray(rng.uniform(self.low, self.high, self.shape) + imaginary).astype(dtype)


class Form:
    """The operands and params of one way to use a primitive. A bare shape stands for an `Operand`."""

    def __init__(self, *operands, **params):
        self.operands = [each if isinstance(each, Operand) else Operand(each) for each in operands]
        self.params = params


def edge_values(dtype, extreme=True):
    """The values at which operations change behaviour. The `extreme` ones overflow or vanish in sums."""
    dtype = dtypes.storage_dtype(dtype)
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in INTEGER:
        (least, greatest), bits = dtypes.extremes(dtype), 8 * dtype.itemsize
        values = {least, least + 1, -7, -1, 0, 1, 2, 7, bits - 1, bits, greatest // 2 + 1, greatest}
        return np.array(sorted(value for value in values if value >= least), dtype)
    if dtype in COMPLEX:
        return np.array([0, 1, -1, 2j, 1e-5 - 1e-6j, 1 + 1j, 1 - 2j], dtype)
    info = ml_dtypes.finfo(dtype)
    far = [info.smallest_subnormal, -info.tiny, 1 - info.epsneg, 300, info.max, info.min] if extreme else []
    return np.array([0.0, -0.0, 0.5, 1, -1, 2, -2.5, inf, -inf, nan, *far], dtype)


@dataclass
class Case:
    """A row of the table. Every form is tried in the main dtype, and the first form in every dtype."""

    name: str
    dtypes: frozenset
    forms: list
    # The error allowed, in units of the dtype's epsilon times the expected value.
    ulps: float = 0
    # The same for an operation that is exact on real numbers but takes several steps on complex ones.
    complex_ulps: float = 0
    # Whether terms may be regrouped, so that the error is relative to the largest result instead.
    regrouped: bool = False
    signed_zeros: bool = True
    complex_edges: bool = True
    elementwise: bool = False
    # (*NumPy arrays, **params) -> the results, where the primitive's `evaluate` is absent or is no oracle.
    reference: object = None
    # From the name of a law to the reason why it does not hold.
    exempt: dict = field(default_factory=dict)

    def __str__(self):
        return self.name

    @property
    def primitive(self):
        return builtin_primitives[self.name]

    @property
    def main_dtype(self):
        return next(
            d for d in (dtypes.FLOAT32, dtypes.INT32, dtypes.UINT32, dtypes.COMPLEX64) if d in self.dtypes
        )

    def in_every_form(self, dtype=None):
        return [Example(self, form, self.main_dtype if dtype is None else dtype) for form in self.forms]

    def in_every_dtype(self, among=None):
        chosen = self.dtypes if among is None else self.dtypes & among
        return [Example(self, self.forms[0], dtype) for dtype in sorted(chosen, key=str)]

    def examples(self):
        return self.in_every_dtype() + self.in_every_form()[1:]


@dataclass
class Example:
    """One form in one dtype. Calling it applies the primitive, and gives a list of results."""

    case: Case
    form: Form
    dtype: object

    def __str__(self):
        shapes = ", ".join(str(operand.shape) for operand in self.form.operands)
        return f"{self.case}({shapes}) in {self.dtype} with {self.params}"

    @property
    def params(self):
        """The form's params. One that is a function is given the dtype."""
        return {
            name: value(self.dtype) if callable(value) else value for name, value in self.form.params.items()
        }

    def __call__(self, *operands):
        return list(as_list(self.case.primitive, self.case.primitive.bind(*operands, **self.params)))

    @property
    def data_positions(self):
        return [at for at, operand in enumerate(self.form.operands) if operand.dtype is None]

    def arrays(self, values):
        """NumPy arrays as operands, of which those that hold keys need their dtype back."""
        is_key = [self.dtype is KEY and operand.dtype is None for operand in self.form.operands]
        return [constant(x, KEY if key else dtypes.as_dtype(x.dtype)) for x, key in zip(values, is_key)]

    def operands(self, seed=0):
        rng = np.random.default_rng(seed)
        return self.arrays([operand.draw(rng, self.dtype) for operand in self.form.operands])

    def operands_with_edges(self):
        """An elementwise primitive meets every combination of edge values, and any other a few of them."""
        rng, edges = np.random.default_rng(1), edge_values(self.dtype, not self.case.regrouped)
        values = [operand.draw(rng, self.dtype) for operand in self.form.operands]
        if self.dtype in COMPLEX and not self.case.complex_edges:
            return self.arrays(values)
        if self.case.elementwise and self.form is self.case.forms[0]:
            varied = self.data_positions[:3]
            combinations = np.indices([len(edges)] * len(varied)).reshape(len(varied), -1)
            size = values[0].size + -(-combinations.shape[1] // 64) * 64
            values = [np.resize(x, size) for x in values]
            for at, choices in zip(varied, combinations):
                values[at][: len(choices)] = edges[choices]
        elif self.dtype in INEXACT:
            for at in self.data_positions:
                size = prod(values[at].shape)
                values[at].flat[rng.permutation(size)[: min(size // 8, 4)]] = rng.permutation(edges)[:4]
        return self.arrays(values)

    def expected(self, operands):
        """The results by NumPy or SciPy. Where rounding is allowed for, they work in double precision."""
        case, values = self.case, [x.concrete("array") for x in operands]
        if case.reference is None and not (case.elementwise and case.ulps and self.dtype in INEXACT):
            return [x.concrete("array") for x in self(*operands)]
        avals = as_list(
            case.primitive, case.primitive.result_type(*[x.aval for x in operands], **self.params)
        )
        with np.errstate(all="ignore"):
            if case.ulps and self.dtype in INEXACT:
                values = [x.astype(complex if self.dtype in COMPLEX else float) for x in values]
            results = as_list(
                case.primitive, (case.reference or case.primitive.evaluate)(*values, **self.params)
            )
            return [np.asarray(x).astype(aval.dtype) for x, aval in zip(results, avals, strict=True)]
