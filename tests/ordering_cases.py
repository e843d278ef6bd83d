"""The rows of the table of primitives for sorting, searching and Fourier transforms."""

import numpy as np
from primitive_examples import Case, Form, Operand

from pullback.core.dtypes import ANY, BOOLEAN, COMPLEX, KEY, REAL
from pullback.primitives.fourier import FftType


class Rising(Operand):
    """Sorted rows. They stay so only with fewer than 8 elements, since more get edge values."""

    def draw(self, rng, dtype):
        return np.sort(super().draw(rng, dtype))


def sort(shape, operands, dimension, num_keys):
    return Form(*[shape] * operands, dimension=dimension, is_stable=True, num_keys=num_keys)


def top_k(shape, k, axis):
    return Form(shape, k=k, axis=axis, is_stable=True)


def fft(shape, kind, *lengths):
    return Form(shape, fft_type=FftType[kind], fft_lengths=lengths)


ORDERING = [
    Case(
        "sort",
        ANY | {KEY},
        [
            sort((3, 17), 2, 1, 1),
            sort((5, 3), 3, 0, 2),
            sort((0, 3), 1, 1, 1),
            sort((300, 2), 1, 0, 1),
            sort((300,), 2, 0, 2),
        ],
    ),
    Case(
        "top_k",
        REAL | BOOLEAN,
        [top_k((3, 17), 4, 1), top_k((3, 2), 0, 0), top_k((600, 2), 3, 0)],
        exempt={"vjp_is_adjoint_of_jvp": "the law needs float results; test_sorting checks the gradient"},
    ),
    Case(
        "searchsorted",
        ANY,
        [
            Form(Rising((7,)), (3, 17), side="left"),
            Form(Rising((2, 3)), (2, 3, 2), side="right"),
            Form((0,), (), side="left"),
        ],
    ),
    Case(
        "fft",
        COMPLEX,
        [
            fft((3, 17), "FFT", 17),
            fft((2, 3, 4), "IFFT", 3, 4),
            fft((3, 3), "IRFFT", 3, 4),
            fft((3,), "IRFFT", 5),
            fft((0, 3), "FFT", 3),
        ],
        ulps=4,
        regrouped=True,
        complex_edges=False,
    ),
]
