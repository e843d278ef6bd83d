"""Calls that NumPy and `pullback.numpy` must answer alike, written as expressions over a few named arrays."""

import numpy as np

_random = np.random.default_rng(0)


def _normal(*shape):
    return _random.normal(size=shape).astype(np.float32)


OPERANDS = {
    "v": _normal(4),
    "m": _normal(2, 3) * 3,
    "y": _normal(2, 3),
    "s": _normal(3, 3),
    "t": _normal(2, 3, 4),
    "p": _random.uniform(0.1, 0.9, (2, 3)).astype(np.float32),
    "z": _normal(2, 3) + 1j * _normal(2, 3),
    "i": np.int32([[12, -2, 3], [0, 25, -35]]),
    "j": np.int32([[8, 3, 2], [5, 1, 14]]),
    "k": np.int32(-5),
    "u": np.uint8([[1, 200, 3], [0, 5, 7]]),
    "b": np.array([[True, False, True], [False, False, True]]),
    "n": np.float32([[np.nan, 2, -1], [np.nan, np.nan, 4]]),
    "edges": np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-42, -3e38, 2.5, -3.5, -0.25]),
    "empty": np.zeros((0, 3), np.float32),
}
# The operands that derivatives are taken with respect to.
SMOOTH = frozenset("vmystp")


def _each(template, choices):
    return [template.format(choice) for choice in choices.split()]


def _lines(text):
    return [call.strip() for line in text.splitlines() for call in line.split(";") if call.strip()]


ELEMENTWISE = [
    *_each("{}(p)", "sqrt cbrt exp exp2 expm1 log log1p log2 log10 sin cos tan asin acos atan atanh"),
    *_each("{}(m)", "sinh cosh tanh asinh sinc deg2rad degrees square reciprocal negative positive fabs"),
    *_each("{}(z)", "abs angle conj real imag sign log2 log10 sinc rint isreal iscomplex isfinite"),
    *_each("{}(edges)", "floor ceil trunc rint isnan isinf isfinite isposinf isneginf signbit modf frexp"),
    *_each("{}(m, y)", "add subtract multiply divide floor_divide mod fmod divmod maximum minimum atan2"),
    *_each("{}(m, y[0])", "hypot logaddexp logaddexp2 copysign less greater_equal not_equal"),
    *_each("{}(i, j)", "floor_divide mod fmod gcd lcm bitwise_and bitwise_xor left_shift right_shift"),
    *_each("{}(edges[:, None], edges)", "copysign nextafter heaviside hypot logaddexp logaddexp2 isclose"),
    *_each("{}(b, i)", "logical_and logical_or logical_xor"),
    *_lines("""
        acosh(1 + p); p ** y; m ** 3; m ** -2; 2 ** y; m ** j; j ** (j % 4); float_power(j, y); -m; ~i; ~b
        fmax(n, m); fmin(m, n); round(m, 1); round(m * 100, -1); round(i, -1); round(z, 2); angle(z, True)
        ldexp(m, j); ldexp(edges, -140); ldexp(edges, 270); spacing(m); nan_to_num(edges); bitwise_count(i)
        nan_to_num(edges, nan=1, posinf=2, neginf=3); logical_not(i); u < 300; i > u; z < z[::-1]
        isclose(m, m + y / 100, atol=0.005); isclose(n, n, equal_nan=True); allclose(m, y)
        array_equal(n, n, True); array_equal(m, v); array_equiv(m[:1], m[0]); array_equiv(m, v)
        where(b, m, 0); where(i[0], m, y[:, :1]); clip(m, -1, 1); clip(m, y, None); clip(i, 3, 1)
        select([b, m > 0], [m, y], 7); piecewise(m, [m < 0, m < -1], [sin, 2, lambda x: x * x]); packbits(i)
        packbits(b, 0, bitorder="little"); unpackbits(u, 1, -3); unpackbits(u, 0, 20, "little")
    """),
]

CREATION = _lines("""
    zeros((2, 0)); ones(3, int32); full((2, 3), m[0]); full_like(i, 2.5); zeros_like(m, shape=4); ones_like(b)
    eye(3, 4, 1); eye(3, k=-1, dtype=bool); identity(2); tri(3, 2, -1); arange(5); arange(9, 1, -3)
    arange(4, 1); arange(0, 1, 0.3); arange(2, 5, dtype=float32); linspace(0, 1, 5); linspace(1, 2, 1)
    linspace(v[0], v, 3, False, axis=1); linspace(0, 49, 50, dtype=int32); linspace(1, v[1], 4, retstep=True)
    logspace(0, v, 3, base=2); geomspace(-1, -1000, 4); geomspace(p[0], 8, 3, False, axis=-1)
    array([[v[0], 1], [2, v[1]]]); array([m, y]); array(v, ndmin=3); asarray([v[0], k], float32)
    m.astype(int32); meshgrid(v, m[0], v[:2]); meshgrid(v, m[0], indexing="ij", sparse=True)
    mgrid[:2, 0:1:3j]; ogrid[1:3, :2]; r_[1:3, 0, v]; r_["0,2", v, v]; r_["1,2,0", v, v]; c_[m, y[:, 0]]
    fromfunction(lambda row, column: 10 * row + column, (2, 3)); frombuffer(b"abcd", uint8)
    fromstring("1 2.5", sep=" ")
""")

SHAPES = [
    *_each("pad(m, ((1, 7), (8, 0)), '{}')", "constant edge wrap reflect symmetric linear_ramp"),
    *_each("pad(i, 2, '{}', stat_length=((1, 2), (3, 2)))", "maximum minimum mean"),
    *_each("{}([m, y])", "concatenate concat stack vstack hstack dstack column_stack block"),
    *_each("{}([v, v])", "vstack hstack dstack column_stack"),
    *_each("{}(v[0], v, m)", "atleast_1d atleast_2d atleast_3d"),
    *_each("rot90(t, {}, (2, 0))", "0 1 2 -1"),
    *_lines("""
        pad(m, 1, constant_values=((1, 2), (3, 4))); pad(m, (1, 2), constant_values=v[0])
        pad(v, (2, 1), "wrap"); pad(v, 9, "reflect", reflect_type="odd")
        pad(v, (9, 2), "symmetric", reflect_type="odd"); pad(m, 2, "linear_ramp", end_values=(1, -1))
        pad(m[:1], 2, "reflect"); pad(m, 1, "mean"); t.reshape(4, -1); reshape(t, (6, 4), order="F")
        t.flatten("F"); ravel(t); t.T; t.mT; t.transpose(1, 0, 2); permute_dims(t, (2, 0, 1))
        swapaxes(t, 0, -1); moveaxis(t, (0, 1), (-1, 0)); rollaxis(t, 2); rollaxis(t, 0, -1)
        squeeze(t[:1, :, :1]); expand_dims(m, (0, -1)); flip(t, (0, 2)); fliplr(m); flipud(m)
        broadcast_to(v, (2, 4)); broadcast_arrays(v, t[..., :1]); concatenate(t, 1); concatenate([m, v], None)
        concatenate([empty, m]); stack(t, 2); stack([m, i], -1); append(m, v); block([[m, y], [s, s]])
        block([[v[0], 1]]); split(t, 2, 2); split(v, [1, 3, 2, 9]); array_split(v, 3); hsplit(m, 3)
        vsplit(m, 2); dsplit(t, [1]); unstack(t, axis=1); list(m); tile(m, (2, 1, 2)); tile(m, 0)
        repeat(m, 2); repeat(t, 3, 1); repeat(m, (1, 0, 2), 1); resize(v, (3, 3)); resize(empty, 2)
        roll(t, 5); roll(t, (1, -2), (1, 2)); roll(t, k, 1); roll(t, j[0], (0, 2, 2)); diag(v, -1); diag(m, 1)
        diagflat(m, 1); diagonal(t, 1, 2, 1); diagonal(t, -1, 2, 0); diagonal(m, 4); trace(t, 1, 1, 2)
        trace(s, k + 4); tril(t, 1); triu(s, -1); i.view(uint8); u[:, :2].view(int16); z.view(float32)
        v.view(complex64).view(int32); b.view(int8); i.byteswap(); z.byteswap().view(int32)
        apply_along_axis(lambda row: outer(row, row[:2]), 1, t); apply_over_axes(sum, t, [0, 2])
        vectorize(lambda a, c: a * c + 1)(m, y[:, :1]); vectorize(dot, signature="(a,b),(b)->(a)")(t, v[None])
        vectorize(lambda a: (a.sum(), a), signature="(a)->(),(a)")(t)
        vectorize(lambda a, word, c: a * len(word) + c, excluded={1})(m, "ab", c=y[0])
    """),
]

REDUCTIONS = [
    *_each("{}(t, (0, 2), keepdims=True)", "sum prod max min ptp mean var std"),
    *_each("t.{}()", "sum prod max min mean var std argmax argmin cumsum cumprod"),
    *_each("{}(m, 1, where=b, initial=0.5)", "sum prod max min"),
    *_each("{}(m, 1, where=b | b[0])", "mean var std"),
    *_each("{}(u, 1)", "sum mean var cumsum all any count_nonzero argmax"),
    *_each("{}(n, 0)", "nansum nanprod nanmax nanmin nanmean nanvar nanstd nancumsum nancumprod max argmin"),
    *_each("{}(empty, 0)", "sum prod mean all any"),
    *_each("linalg.norm(t, {}, 1)", "None 0 1 3 -1 inf -inf"),
    *_each("linalg.norm(t, {}, (2, 0), True)", "'fro' 1 -1 inf -inf"),
    *_each("{}.reduce(m, 1)", "add subtract multiply maximum minimum logaddexp logaddexp2 logical_xor"),
    *_each("{}.reduce(u, None, where=b)", "bitwise_and bitwise_or bitwise_xor logical_and logical_or"),
    *_each("{}.accumulate(m, 1)", "add subtract multiply minimum logaddexp logical_and"),
    *_each("{}.reduceat(t, [0, 3, 1], 2)", "add subtract maximum"),
    *_lines("""
        nanargmax(n, 1); nanargmin(n, keepdims=True); nanmax(n, 0, initial=3); nanvar(n, 1, ddof=1); var(z)
        nanmean(n, where=b); std(m, 0, ddof=1); var(m, correction=0.5); var(m, 1, mean=y[:, :1])
        max(empty, 0, initial=1); argmax(t, 1, keepdims=True); all(i, 1, where=b); sum(m, dtype=int32)
        sum(b, 0, dtype=bool); average(m, 1, p[0], True); average(m, weights=p); average(t, 0, returned=True)
        average(t, (1, 0), p.T); cumulative_sum(u, axis=1, include_initial=True); cumsum(b, 1)
        cumulative_prod(v, include_initial=True); diff(t, 2); diff(b); diff(m, 1, 0, 0, y)
        ediff1d(m, v, v[0]); gradient(t, 2.0, axis=(0, 2)); gradient(v, cumsum(1 + v * v))
        gradient(v, edge_order=2); gradient(v, cumsum(1 + v * v), edge_order=2); trapezoid(m, y[0])
        trapezoid(m, y, axis=0); trapezoid(t, dx=2, axis=1); unwrap(m * 3); unwrap(m * 3, 5, 0, period=4)
        linalg.norm(t); linalg.norm(z); cov(m); cov(m, y, False, True); cov(v); cov(z, ddof=0)
        cov(m, fweights=j[0], aweights=p[0]); corrcoef(z); cov(m, aweights=p[0]); corrcoef(t[0], v)
        corrcoef(v); linalg.vector_norm(t, axis=(0, 2), ord=3); linalg.matrix_norm(t, ord=1, keepdims=True)
        subtract.reduce(m, 1, initial=2, where=b, keepdims=True); subtract.outer(v, m); multiply.outer(i, 2)
    """),
]

PRODUCTS = _lines("""
    m @ s; t @ v; m[0] @ t; v @ v; t.mT @ s; m @ t; t[:, None] @ t.mT; t[:1] @ t.mT; i @ j.T; b @ b.T
    empty.T @ empty; dot(m, t); dot(2, m); z.dot(z.T); vdot(z, z[::-1]); vdot(m, y.T); inner(t, v)
    outer(m, v); vecdot(z, m[0]); vecdot(m, y, axis=0); matvec(t, t[:, 0]); vecmat(z, t); tensordot(m, t)
    tensordot(v, m, 0); tensordot(t, t, ([0, -1], [0, 2])); kron(m, v); kron(v, t); cross(m, y[0])
    cross(s, s.T, axis=0); cross(t, s[0], axisa=1, axisc=0); einsum("ij,jk", m, s); einsum("ij,kj->ki", m, y)
    einsum("ii", s); einsum("ii->i", s); einsum("ijk->ki", t); einsum("...k,k", t, v)
    einsum("bij,bkj->kbi", t, t); einsum("ij,jk,kl,ml", m, s, s, y)
    einsum("ij,jk,kl", m, s, s, optimize=False); einsum(",ij", v[0], m); einsum("ij,ij->ij", m, y[:1])
    einsum("ij,ij->", m[:, :1], y); einsum("iij,jk", stack([s] * 3), s); einsum(m, [0, 1], y, [2, 1], [2, 0])
    einsum("ij,ij,ij->i", m, y, p, optimize=["einsum_path", (0, 1, 2)])
""")

CALLS = [*ELEMENTWISE, *CREATION, *SHAPES, *REDUCTIONS, *PRODUCTS]
