"""Factorizations and solves for stacks of matrices, with no promotion of dtypes or broadcasting."""

from pullback.lax.linalg.banded import tridiagonal_solve, tridiagonal_solve_p
from pullback.lax.linalg.condensed import hessenberg, hessenberg_p, schur, schur_p, tridiagonal, tridiagonal_p
from pullback.lax.linalg.elimination import lu, lu_p, lu_pivots_to_permutation, lu_pivots_to_permutation_p
from pullback.lax.linalg.orthogonal import (
    householder_product,
    householder_product_p,
    ormqr,
    ormqr_p,
    qr,
    qr_p,
)
from pullback.lax.linalg.spectra import (
    EighImplementation,
    EigImplementation,
    SvdAlgorithm,
    eig,
    eig_p,
    eigh,
    eigh_p,
    svd,
    svd_p,
)
from pullback.lax.linalg.triangular import (
    cholesky,
    cholesky_p,
    cholesky_update,
    cholesky_update_p,
    triangular_solve,
    triangular_solve_p,
)
