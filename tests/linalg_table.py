"""A row for each use of each dense function, with the NumPy or SciPy code that it must agree with."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

import pullback.numpy as jnp
import pullback.scipy.linalg
from pullback import lax

MODULES = {"numpy": jnp.linalg, "scipy": pullback.scipy.linalg, "lax": lax.linalg}
REFERENCES = {"numpy": np.linalg, "scipy": scipy.linalg}


@dataclass
class Row:
    """`call(function, *operands)` must match `reference(*operands)`, or else `call` of the namesake.

    `operands` names the kind of each, as `draw` knows them.
    """

    name: str
    operands: str
    call: object = lambda f, *xs: f(*xs)
    reference: object = None
    differentiable: bool = True
    real_only: bool = False

    def ours(self, *xs):
        module, name = self.name.split(".")
        return self.call(getattr(MODULES[module], name), *xs)

    def expected(self, *xs):
        module, name = self.name.split(".")
        return self.reference(*xs) if self.reference else self.call(getattr(REFERENCES[module], name), *xs)


def draw(kind, n, rng, is_complex):
    """A well-conditioned operand, with `n` rows or about as many."""

    def normal(*shape):
        return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)

    def spread(height, width):
        size = min(height, width)
        left, right = (np.linalg.qr(normal(side, size))[0] for side in (height, width))
        return left * np.linspace(1, 3, size) @ h(right)

    basis = np.linalg.qr(normal(n, n))[0]
    return {
        "square": lambda: spread(n, n),
        "larger": lambda: spread(n + 2, n + 2),
        "tall": lambda: spread(n + 2, n),
        "wide": lambda: spread(n, n + 2),
        "definite": lambda: basis * np.linspace(1, 3, n) @ h(basis),
        "indefinite": lambda: basis * (np.linspace(1, 3, n) * (-1) ** np.arange(n)) @ h(basis),
        "dominant": lambda: normal(n, n) / n + np.diag(2.0 + np.arange(n)),
        "vector": lambda: normal(n),
        "long": lambda: normal(n + 2),
        "short": lambda: normal(n - 1),
        "large": lambda: normal(n) / 4 + 5,
        "three": lambda: normal(n, 3),
        "columns": lambda: normal(n, 2),
        "rows": lambda: normal(2, n),
        "stack": lambda: normal(2, 1, n, 3),
        "squares": lambda: np.stack([spread(n, n) for _ in range(3)]),
    }[kind]()


def h(x):
    return x.conj().mT


def using(*args, **kwargs):
    return lambda f, *xs: f(*xs, *args, **kwargs)


def then(summary, *args, **kwargs):
    """Compare only what the free signs, phases and orders of the results do not affect."""
    return lambda f, *xs: summary(*f(*xs, *args, **kwargs))


def spectral(values, vectors):
    return values, vectors * values[None] ** 2 @ h(vectors)


def singular(u, values, vh):
    return values, u[:, : len(values)] * values[None] ** 2 @ vh[: len(values)]


def complete(u, values, vh):
    return *singular(u, values, vh), u @ h(u), h(vh) @ vh


def power_sums(values):
    return values.sum(), (values**2).sum(), (values**3).sum()


def similar(form, basis):
    is_below = np.tri(len(form), k=-2 + (form.dtype.kind == "c"))
    return basis @ form @ h(basis), form * is_below.astype(form.dtype), h(basis) @ basis


def of_eig(values, vectors):
    library = np if isinstance(values, np.ndarray) else jnp
    return (vectors * values[None] ** 2 @ library.linalg.inv(vectors)) + 0j, (abs(vectors) ** 2).sum(0)


def both_sides(values, left, right):
    return *power_sums(values), *of_eig(values, right), *of_eig(values.conj(), left)


def both_sides_by_numpy(a):
    return *power_sums(np.linalg.eigvals(a) + 0j), *of_eig(*np.linalg.eig(a)), *of_eig(*np.linalg.eig(h(a)))


def lapack(name, *xs, **options):
    return scipy.linalg.get_lapack_funcs(name, xs[:1])(*xs, **options)


def lu_with_order(a):
    return *scipy.linalg.lu_factor(a), np.argsort(scipy.linalg.lu(a, p_indices=True)[0])


def reflected(f, a, c, **options):
    packed, scales = jnp.linalg.qr(a, "raw")
    return f(packed.mT, scales, c, **options)


def banded(dl, d, du):
    return np.diag(dl[1:], -1) + np.diag(d) + np.diag(du[:-1], 1)


def hermitian_band(d, e):
    return np.diag(d.real) + np.diag(e, 1) + np.diag(e.conj(), -1)


def reduced_to_tridiagonal(a):
    return lapack("hetrd" if a.dtype.kind == "c" else "sytrd", a, lower=1)[:4]


def triangular_row(left, lower, transpose, conjugate, unit):
    def reference(a, b):
        a = np.tril(a, -unit) if lower else np.triu(a, unit)
        a = (a.conj() if conjugate else a) + unit * np.eye(len(a))
        inverse = np.linalg.inv(a.T if transpose else a)
        return inverse @ b if left else b @ inverse

    names = ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"]
    call = using(**dict(zip(names, (left, lower, transpose, conjugate, unit))))
    right = "vector" if conjugate != unit else "columns" if left else "rows"
    return Row("lax.triangular_solve", f"dominant {right}", call, reference)


def factored(name, *args, **kwargs):
    def call(f, a, b):
        module = scipy.linalg if isinstance(a, np.ndarray) else MODULES["scipy"]
        return f(getattr(module, name)(a, *args), b, **kwargs)

    return call


def converted(f, a):
    module = scipy.linalg if isinstance(a, np.ndarray) else MODULES["scipy"]
    return similar(*f(*module.schur(a)))


def sine(f, a):
    return f(a, np.sin if isinstance(a, np.ndarray) else jnp.sin) + 0j


FIXED = {"differentiable": False}
RECTANGLES = ["square", "tall", "wide"]

LAX = [
    Row("lax.cholesky", "definite", reference=np.linalg.cholesky),
    Row("lax.cholesky_update", "dominant vector", reference=lambda r, w: np.linalg.cholesky(
        np.triu(r).T @ np.triu(r) + np.outer(w, w)).T, real_only=True, **FIXED),
    Row("lax.eig", "square", then(both_sides, enable_eigvec_derivs=True), both_sides_by_numpy),
    Row("lax.eigh", "square", then(lambda v, w: spectral(w, v), lower=False, symmetrize_input=False),
        lambda a: spectral(*np.linalg.eigh(a, "U"))),
    Row("lax.eigh", "indefinite", then(lambda v, w: spectral(w, v), subset_by_index=(0, 1)),
        lambda a: spectral(*scipy.linalg.eigh(a, subset_by_index=(0, 0)))),
    Row("lax.hessenberg", "larger", lambda f, a: jnp.triu(f(a)[0], -1), scipy.linalg.hessenberg, **FIXED),
    Row("lax.householder_product", "tall", lambda f, a: f((raw := jnp.linalg.qr(a, "raw"))[0].mT, raw[1]),
        lambda a: np.linalg.qr(a)[0], **FIXED),
    *[Row("lax.lu", kind, reference=lu_with_order) for kind in RECTANGLES],
    Row("lax.lu_pivots_to_permutation", "tall", lambda f, a: f(lax.linalg.lu(a)[1], len(a)),
        lambda a: lu_with_order(a)[2], **FIXED),
    Row("lax.ormqr", "square columns", lambda f, a, c: reflected(f, a, c, transpose=True),
        lambda a, c: h(np.linalg.qr(a)[0]) @ c, **FIXED),
    Row("lax.ormqr", "wide rows", lambda f, a, c: reflected(f, a, c, left=False),
        lambda a, c: c @ np.linalg.qr(a)[0], **FIXED),
    Row("lax.qr", "tall", using(pivoting=True), lambda a: scipy.linalg.qr(a, pivoting=True)),
    Row("lax.schur", "square", then(similar), lambda a: similar(*scipy.linalg.schur(a)), **FIXED),
    Row("lax.svd", "tall", then(singular, full_matrices=False, subset_by_index=(0, 1)),
        lambda a: singular((parts := np.linalg.svd(a)).U, parts.S[:1], parts.Vh)),
    *[triangular_row(*map(int, f"{number:05b}")) for number in range(32)],
    Row("lax.tridiagonal", "indefinite", reference=lambda a: reduced_to_tridiagonal(a) if len(a) > 1 else (
        a, a[0].real, np.zeros(0), a[0, :0]), **FIXED),
    *[Row("lax.tridiagonal_solve", "vector large vector columns", using(perturb_singular=perturb),
          lambda dl, d, du, b: np.linalg.solve(banded(dl, d, du), b)) for perturb in (False, True)],
]  # fmt: skip

NUMPY = [
    *[Row("numpy.cholesky", "definite", using(upper=upper)) for upper in (False, True)],
    *[Row("numpy.cond", "square", using(p)) for p in (None, -2, 1, "fro")],
    Row("numpy.cross", "three three"),
    Row("numpy.det", "square"),
    Row("numpy.det", "squares"),
    Row("numpy.diagonal", "stack", using(offset=1)),
    Row("numpy.eig", "square", then(of_eig), **FIXED),
    Row("numpy.eigh", "indefinite", then(spectral)),
    Row("numpy.eigvals", "square", lambda f, a: power_sums(f(a) + 0j)),
    Row("numpy.eigvalsh", "square", using("U", symmetrize_input=False), lambda a: np.linalg.eigvalsh(a, "U")),
    Row("numpy.inv", "squares"),
    Row("numpy.lstsq", "tall long"),
    Row("numpy.lstsq", "wide columns", lambda f, a, b: f(a, b)[0]),
    Row("numpy.matmul", "square stack"),
    *[Row("numpy.matrix_norm", "tall", using(ord=order)) for order in (2, -2, "nuc")],
    *[Row("numpy.matrix_power", "square", using(power)) for power in (0, 1, 5, -2)],
    Row("numpy.matrix_rank", "three", lambda f, a: f(a @ h(a), hermitian=True), **FIXED),
    Row("numpy.matrix_rank", "tall", lambda f, a: (f(a), f(a, rtol=0.77), f(a, tol=1.11)), **FIXED),
    Row("numpy.matrix_transpose", "stack"),
    Row("numpy.multi_dot", "vector wide tall columns", lambda f, *xs: f(xs)),
    Row("numpy.norm", "stack", using("nuc", (3, 2), True)),
    Row("numpy.outer", "vector long"),
    *[Row("numpy.pinv", kind) for kind in RECTANGLES],
    Row("numpy.pinv", "indefinite", using(hermitian=True)),
    Row("numpy.pinv", "columns", lambda f, a: f(a @ a.mT, rtol=1e-5)),
    *[Row("numpy.qr", kind, using(mode)) for kind in RECTANGLES for mode in ("reduced", "complete", "r")],
    Row("numpy.qr", "wide", using("raw"), **FIXED),
    *[Row("numpy.slogdet", "squares", using(method=method), np.linalg.slogdet) for method in (None, "qr")],
    *[Row("numpy.solve", f"{a} {b}") for a in ("square", "squares") for b in ("vector", "columns", "stack")],
    *[Row("numpy.svd", kind, then(singular, full_matrices=False)) for kind in RECTANGLES],
    *[Row("numpy.svd", kind, then(complete), **FIXED) for kind in ("tall", "wide")],
    Row("numpy.svd", "indefinite", then(singular, hermitian=True)),
    Row("numpy.svdvals", "wide"),
    Row("numpy.tensordot", "wide tall", using(axes=1)),
    Row("numpy.tensorinv", "square", lambda f, a: f(a[None], 2)),
    Row("numpy.tensorsolve", "square vector", lambda f, a, b: f(a[None], b, (0,))),
    Row("numpy.trace", "stack", using(offset=1)),
    Row("numpy.vecdot", "three three", using(axis=0)),
    Row("numpy.vector_norm", "stack", using(ord=3, axis=(0, 2))),
]

SCIPY = [
    Row("scipy.block_diag", "tall vector columns"),
    *[Row("scipy.cho_factor", "definite", lambda f, a, lower=lower: f(a, lower)[0],
          lambda a, lower=lower: scipy.linalg.cholesky(a, lower)) for lower in (False, True)],
    *[Row("scipy.cho_solve", "definite columns", factored("cho_factor", lower)) for lower in (False, True)],
    Row("scipy.cholesky", "definite vector",
        lambda f, a, x: f(a + np.tri(len(a), k=-1, dtype="f") * x[None])),
    Row("scipy.circulant", "columns"),
    Row("scipy.companion", "long"),
    *[Row("scipy.convolution_matrix", "vector", using(4, mode)) for mode in ("full", "same", "valid")],
    Row("scipy.det", "square"),
    Row("scipy.eigh", "indefinite", then(spectral)),
    *[Row("scipy.eigh", "indefinite definite", then(spectral, type=kind)) for kind in (1, 2, 3)],
    Row("scipy.eigh", "indefinite definite", using(eigvals_only=True, eigvals=(0, 0)),
        lambda a, b: scipy.linalg.eigh(a, b)[0][:1]),
    Row("scipy.eigh_tridiagonal", "vector short", then(spectral),
        lambda d, e: spectral(*np.linalg.eigh(hermitian_band(d, e)))),
    Row("scipy.eigh_tridiagonal", "vector short", using(eigvals_only=True, select="i", select_range=(0, 0)),
        lambda d, e: np.linalg.eigvalsh(hermitian_band(d, e))[:1]),
    Row("scipy.expm", "squares", lambda f, a: f(a * np.float32([0.01, 1, 4])[:, None, None])),
    Row("scipy.expm", "square", lambda f, a: f(jnp.triu(a), upper_triangular=True),
        lambda a: scipy.linalg.expm(np.triu(a))),
    Row("scipy.expm_frechet", "square square"),
    Row("scipy.fiedler", "long", lambda f, a: f(a.real), **FIXED),
    Row("scipy.fiedler_companion", "long"),
    Row("scipy.funm", "square", sine, **FIXED),
    *[Row(f"scipy.{name}", kinds) for name in ("hankel", "toeplitz") for kinds in ("long", "vector long")],
    Row("scipy.hessenberg", "larger", using(calc_q=True), **FIXED),
    Row("scipy.inv", "square"),
    Row("scipy.leslie", "long long", lambda f, a, b: f(a, b[1:])),
    *[Row("scipy.lu", kind, using(permute_l=kind == "tall")) for kind in RECTANGLES],
    Row("scipy.lu_factor", "square"),
    *[Row("scipy.lu_solve", "square columns", factored("lu_factor", trans=trans)) for trans in (0, 1, 2)],
    *[Row("scipy.polar", kind, using(side, method=method), lambda a, side=side: scipy.linalg.polar(a, side))
      for kind, side in zip(RECTANGLES, ("left", "right", "left")) for method in ("qdwh", "svd")],
    *[Row("scipy.qr", "tall", using(mode=mode, pivoting=mode == "r")) for mode in ("full", "r", "economic")],
    Row("scipy.qr_multiply", "tall vector", using("left", conjugate=True), **FIXED),
    Row("scipy.qr_multiply", "wide rows", using(pivoting=True), **FIXED),
    Row("scipy.rsf2csf", "square", converted, real_only=True, **FIXED),
    *[Row("scipy.schur", "square", then(similar, output), **FIXED) for output in ("real", "complex")],
    Row("scipy.solve", "square vector"),
    *[Row("scipy.solve", "definite columns",
          lambda f, a, b, lower=lower: f(a + h(a), b, lower, assume_a="pos"))
      for lower in (False, True)],
    *[Row("scipy.solve_sylvester", "dominant definite square", using(method=method),
          scipy.linalg.solve_sylvester, **FIXED) for method in ("schur", "eigen")],
    *[Row("scipy.solve_triangular", "dominant vector", using(trans, lower, unit))
      for trans, lower, unit in ((0, False, False), ("T", True, False), (2, True, True))],
    Row("scipy.sqrtm", "dominant", lambda f, a: f(a) + 0j, **FIXED),
    Row("scipy.svd", "wide", then(singular, full_matrices=False, lapack_driver="gesvd")),
]  # fmt: skip

ROWS = LAX + NUMPY + SCIPY

# The functions that take no array, with their arguments.
CONSTANTS = [
    ("dft", (5,)), ("dft", (4, "sqrtn")), ("dft", (3, "n")), ("hadamard", (8,)), ("helmert", (4,)),
    ("helmert", (4, True)), ("hilbert", (4,)), ("invhilbert", (4,)), ("invpascal", (4,)),
    ("invpascal", (4, "lower")), ("pascal", (4,)), ("pascal", (4, "upper")),
]  # fmt: skip
