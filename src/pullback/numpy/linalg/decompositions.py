"""Factorizations under NumPy's names."""

from typing import Any, NamedTuple

from pullback.core.source import warn
from pullback.core.values import Array, ArrayLike
from pullback.lax import linalg
from pullback.lax.linalg.elimination import take_rows
from pullback.lax.linalg.matrices import adjoint, as_row, symmetrized, transposed
from pullback.lax.linalg.orthogonal import geqrf_p
from pullback.lax.linalg.spectra import eigh_p
from pullback.numpy.linalg.arguments import as_square
from pullback.numpy.promotion import as_inexact
from pullback.numpy.replay import replayed
from pullback.primitives.elementwise import select

__all__ = ["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals"]


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


@replayed
def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """Return the triangular factor of positive definite matrices, or NaN for others."""
    factor = linalg.cholesky(as_square("cholesky", a), symmetrize_input=symmetrize_input)
    return adjoint(factor) if upper else factor


@replayed
def eig(a: ArrayLike) -> EigResult:
    """Return the eigenvalues and the right eigenvectors, which are complex whatever `a` is."""
    return EigResult(*linalg.eig(as_square("eig", a), compute_left_eigenvectors=False))


@replayed
def eigvals(a: ArrayLike) -> Array:
    """Return the eigenvalues, which are complex whatever `a` is."""
    x = as_square("eigvals", a)
    return linalg.eig(x, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def _hermitian(name: str, a: ArrayLike, triangle: str | None, symmetrize: bool, vectors: bool) -> list[Array]:
    if triangle not in (None, "L", "U"):
        raise ValueError(f"{name}: UPLO must be one of None, 'L', or 'U', got {triangle!r}.")
    x = as_square(name, a)
    return list(
        eigh_p.bind(symmetrized(x) if symmetrize else x, lower=triangle != "U", compute_vectors=vectors)
    )


@replayed
def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """Return the ascending eigenvalues and the eigenvectors of Hermitian matrices."""
    vectors, values = _hermitian("eigh", a, UPLO, symmetrize_input, vectors=True)
    return EighResult(values, vectors)


@replayed
def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """Return the ascending eigenvalues of Hermitian matrices."""
    return _hermitian("eigvalsh", a, UPLO, symmetrize_input, vectors=False)[0]


@replayed
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Return Q and R, "reduced" or "complete"; only R for "r"; or reflectors and scales for "raw"."""
    x = as_inexact("qr", a)
    if mode == "full":
        warn("qr: mode='full' is deprecated. Pass mode='reduced'.", DeprecationWarning)
    elif mode == "raw":
        packed, scales = geqrf_p.bind(x, pivoting=False)
        return QRResult(transposed(packed), scales)
    elif mode not in ("reduced", "complete", "r"):
        raise ValueError(
            f"Unsupported QR decomposition mode {mode!r}. Pass 'reduced', 'complete', 'r' or 'raw'."
        )
    q, r = linalg.qr(x, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def _hermitian_svd(x: Array, compute_uv: bool) -> Any:
    *vectors, values = _hermitian("svd", x, None, True, compute_uv)
    order = abs(values).argsort(-1)[..., ::-1].astype("int32")
    values = take_rows(values[..., None], order)[..., 0]
    if not compute_uv:
        return abs(values)
    v = transposed(take_rows(transposed(vectors[0]), order))
    return SVDResult(select(as_row(values, values.dtype) < 0, -v, v), abs(values), adjoint(v))


@replayed
def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """Return U, the descending singular values and Vh, or only the values."""
    x = as_inexact("svd", a)
    if hermitian and subset_by_index is None:
        return _hermitian_svd(x, compute_uv)
    results = linalg.svd(
        x, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index
    )
    return SVDResult(*results) if compute_uv else results


@replayed
def svdvals(x: ArrayLike, /) -> Array:
    """Return the descending singular values."""
    return linalg.svd(as_inexact("svdvals", x), compute_uv=False)  # type: ignore[no-any-return]
