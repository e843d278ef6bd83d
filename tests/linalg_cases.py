"""The rows of the table of primitives for linear algebra.

Matrices of up to 8 rows compile to unrolled code and larger ones to LAPACK, so most rows have one of each.
"""

from dataclasses import dataclass

import numpy as np
from laws import DERIVATIVE_LAWS
from primitive_examples import Case, Example, Form, Operand

from pullback.core.dtypes import COMPLEX, INEXACT, INT32
from pullback.lax.linalg.lapack import DTYPES


@dataclass(frozen=True)
class Dominant(Operand):
    """Well-conditioned matrices with separate eigenvalues, or their diagonals."""

    low: float = -0.3
    high: float = 0.3
    rank: int = 2

    def draw(self, rng, dtype):
        x = super().draw(rng, dtype)
        if x.dtype not in INEXACT:
            return x
        diagonal = 4 + np.arange(self.shape[-1])
        return (x + diagonal * (np.eye(*self.shape[-2:]) if self.rank == 2 else 1)).astype(x.dtype)


class FiniteExample(Example):
    """How far an infinity spreads through a factorization depends on the order of its steps."""

    def operands_with_edges(self):
        return self.operands(1)


class MatrixCase(Case):
    def in_every_form(self, dtype=None):
        return [FiniteExample(self, each.form, each.dtype) for each in super().in_every_form(dtype)]

    def in_every_dtype(self, among=None):
        return [FiniteExample(self, each.form, each.dtype) for each in super().in_every_dtype(among)]


def row(name, *forms, dtypes=DTYPES, no_derivatives=None, **exempt):
    exempt |= {law.__name__: no_derivatives for law in DERIVATIVE_LAWS if no_derivatives}
    return MatrixCase(name, dtypes, list(forms), ulps=16, regrouped=True, exempt=exempt)


def triangular(a, b, options):
    names = ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"]
    return Form(Dominant(a), b, **{name: name in options.split() for name in names})


def pivots(*shape):
    """Each row is exchanged with the last."""
    return Operand(shape, shape[-1] - 1, shape[-1] - 1, "int32")


def small(*shape):
    return Operand(shape, -0.5, 0.5)


def eig(shape, left, right):
    sides = {"compute_left_eigenvectors": left, "compute_right_eigenvectors": right}
    return Form(Dominant(shape), **sides, enable_eigvec_derivs=True)


NONE_IN_JAX = "it has no derivative, as in JAX"

LINEAR_ALGEBRA = [
    row("cholesky", Form(Dominant((3, 3))), Form(Dominant((2, 9, 9)))),
    row("cholesky_update", Form(Dominant((3, 3)), (3,)), dtypes=DTYPES - COMPLEX, no_derivatives=NONE_IN_JAX),
    row(
        "triangular_solve",
        triangular((3, 3), (3, 2), "left_side lower conjugate_a"),
        triangular((2, 2, 2), (2, 5, 2), "transpose_a unit_diagonal"),
        triangular((9, 9), (2, 9), "lower transpose_a conjugate_a"),
        triangular((9, 9), (9, 1), "left_side"),
    ),
    row(
        "lu",
        Form((3, 3)),
        Form((2, 4, 2)),
        Form(Dominant((2, 9))),
        vjp_is_adjoint_of_jvp="the law cannot weigh integer results; test_linalg.py checks this",
    ),
    row(
        "lu_pivots_to_permutation",
        Form((2, 3), permutation_size=4),
        Form((9,), permutation_size=11),
        dtypes=frozenset({INT32}),
        no_derivatives="no operand is a float",
    ),
    row(
        "lu_solve",
        Form((3, 3), Dominant((3, 3)), pivots(3), (3, 2), transpose=True),
        Form((9, 9), Dominant((9, 9)), pivots(9), (9, 1), transpose=False),
        no_derivatives="the factors must be those of the matrix, as in test_linalg.py's rows for solve",
    ),
    row("geqrf", Form((3, 2), pivoting=False), Form((2, 3, 4), pivoting=True), no_derivatives=NONE_IN_JAX),
    row(
        "householder_product",
        Form(small(4, 3), small(2)),
        Form(small(9, 2), small(2)),
        no_derivatives=NONE_IN_JAX,
    ),
    row(
        "ormqr",
        Form(small(4, 3), small(2), (4, 2), left=True, transpose=True),
        Form(small(2, 3, 3), small(2, 3), (2, 1, 3), left=False, transpose=False),
        no_derivatives=NONE_IN_JAX,
    ),
    row(
        "qr",
        Form(Dominant((4, 2)), pivoting=False, full_matrices=True),
        Form(Dominant((2, 2, 3)), pivoting=False, full_matrices=False),
    ),
    row(
        "eigh",
        Form(Dominant((3, 3)), lower=True, compute_vectors=False),
        Form(Dominant((2, 2, 2)), lower=False, compute_vectors=False),
    ),
    row("eig", eig((3, 3), True, True), eig((2, 2, 2), False, False)),
    row(
        "svd",
        Form(Dominant((3, 2)), full_matrices=True, compute_uv=False),
        Form(Dominant((2, 2, 3)), full_matrices=False, compute_uv=False),
    ),
    row("schur", Form((3, 3), compute_schur_vectors=True), no_derivatives=NONE_IN_JAX),
    row("hessenberg", Form((4, 4)), Form((2, 1, 1)), no_derivatives=NONE_IN_JAX),
    row("tridiagonal", Form((4, 4), lower=True), Form((2, 1, 1), lower=False), no_derivatives=NONE_IN_JAX),
    row(
        "tridiagonal_solve",
        Form(small(4), Dominant((4,), rank=1), small(4), (4, 2), perturb_singular=False),
        Form((2, 1), Dominant((2, 1), rank=1), (2, 1), (2, 1, 1), perturb_singular=True),
    ),
    row(
        "tridiagonal_eigh",
        Form(Dominant((4,), rank=1), small(4), compute_vectors=True),
        dtypes=DTYPES - COMPLEX,
    ),
]
