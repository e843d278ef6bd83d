"""Calls of the array library on operands of any size: rows of their own, and those of the other tables."""

from dataclasses import dataclass
from functools import partial

import linalg_table
import numpy as np
import numpy_tables
import test_fourier
import test_polynomials
import test_scipy_signal
import test_sorting
import test_special
import test_stats
from call_checks import each, table

import pullback
import pullback.image
import pullback.numpy as jnp
import pullback.ops
import pullback.scipy.optimize
import pullback.scipy.sparse.linalg
import pullback.scipy.spatial.transform
from pullback import lax, nn, random, scipy
from pullback.flatten_util import ravel_pytree

SCOPE = vars(jnp) | {
    **{
        module.__name__.split(".")[-1]: module
        for module in (lax, nn, random, scipy, pullback.image, pullback.ops)
    },
    **{"ravel_pytree": ravel_pytree, "pullback": pullback, "key": random.key(7)},
}


@dataclass(frozen=True)
class Case:
    """`operands(size)` gives the arguments. The call is meant for sizes from `least` on, and may allow 1."""

    name: str
    function: object
    operands: object
    least: int = 1


def _names(text, operands):
    code = compile(text, text, "eval")
    return [name for name in operands if name in code.co_names]


def _function(text, names):
    return eval(f"lambda {', '.join(names)}: ({text})", SCOPE)


def _resized(operands, old, new):
    """Give each axis of the size `old` the size `new`. Repeated floats shrink, so that they stay distinct."""

    def resized(x):
        for axis in np.flatnonzero(np.equal(x.shape, old)):
            rounds, positions = np.divmod(np.arange(new), old)
            factors = np.expand_dims(0.93**rounds, tuple(range(1, x.ndim - axis)))
            x = (x.take(positions, axis) * (factors if x.dtype.kind in "fc" else 1)).astype(x.dtype)
        return x

    return list(map(resized, operands))


def _borrowed(text, function, operands):
    sizes = sorted({size for x in operands for size in x.shape if size > 1})
    return [Case(f"{text} @{size}", function, partial(_resized, operands, size), size) for size in sizes]


def _from_tables():
    for text in numpy_tables.CALLS:
        names = _names(text, numpy_tables.OPERANDS)
        yield from _borrowed(text, _function(text, names), [numpy_tables.OPERANDS[name] for name in names])
    for module in test_sorting, test_fourier, test_polynomials, test_scipy_signal:
        for call in module.CALLS:
            yield from _borrowed(call.text, call.ours, call.operands)
    for number, row in enumerate(linalg_table.ROWS):
        yield Case(f"{row.name} #{number}", row.ours, partial(_matrices, row.operands.split()), 3)
    for name, ranges in test_special.ROWS.items():
        # These miss the whole numbers, where the sign of a pole is arbitrary.
        inside = lambda ends: np.float32(np.interp([0.27, 0.52, 0.79], [0, 1], ends))
        points = [np.int32(x[:3]) if type(x) is range else inside(x) for x in ranges]
        yield from _borrowed(f"special.{name}", getattr(scipy.special, name), points)
    for name, (shapes, *_) in test_stats.SHAPES.items():
        family = getattr(scipy.stats, name)
        methods = [
            getattr(family, method) for method in ("logpdf", "logpmf", "cdf") if hasattr(family, method)
        ]
        function = lambda x, methods=methods, shapes=shapes: [method(x, *shapes) for method in methods]
        yield from _borrowed(f"stats.{name}", function, [np.float32([0.3, 1, 2])])


def _matrices(kinds, size):
    generator = np.random.default_rng(size)
    return [linalg_table.draw(kind, size, generator, False).astype(np.float32) for kind in kinds]


# The operands of the rows below, in which `n` is the size. `j` holds integers up to 4.
SHAPES = {
    "x": "n,", "y": "n + 4,", "j": "n,", "a": "n, 3", "s": "n, n", "w": "3,", "even": "2 * n,",
    "stacked": "n, 3, 3", "large": "n, 20, 20", "pictures": "n, 6, 5, 2", "picture": "1, n, n + 1, 2",
    "heads": "2, n, 2, 4",
}  # fmt: skip


def _own_operands(names, size):
    def operand(name):
        generator = np.random.default_rng([size, len(name), ord(name[0])])
        x = generator.normal(size=eval(SHAPES[name], {"n": size})).astype(np.float32)
        x = x + 9 * np.eye(x.shape[-1], dtype=x.dtype) if name in ("s", "stacked", "large") else x
        return (abs(x) * 100 % 5).astype(np.int32) if name == "j" else x

    return list(map(operand, names))


def _own(*texts):
    """Rows that serve every size, or those from the one after `=>` on."""
    for call in table(*texts):
        names = ["x", *[name for name in _names(call.text, SHAPES) if name != "x"]]
        function = _function(f"(lambda n: ({call.text}))(x.shape[0])", names)
        least = int(call.oracle) if call.oracle.isdigit() else 1
        yield Case(call.text, function, partial(_own_operands, names), least)


SLICES = "1: :-1 2:-1 -3: :5 1::2 ::2 ::-1 ::-2 -2::-3 5:1:-2 n//2: :n//2 :n-1 n-1: -n: 3:1 1:n:3 n//3::2 ::n"
LAYOUT = "dimension_numbers=('NHWC', 'HWIO', 'NHWC')"
KERNEL = "cos(arange(36.)).reshape(3, 3, 2, 2)"
OWN = [*_own(
    each("x[{}]; x.at[{}].set(1); x.at[{}].multiply(x[{}])", SLICES),
    each("x.at[j].{}(x); a.at[1::2, 1].{}(2)", "set add min max divide power"),
    each("x.at[{}].get(mode='fill', fill_value=7); x.at[{}].get(mode='clip'); x.at[{}].add(1, mode='drop')",
         "2 -3 n-2"),
    each("roll(x, {}); diag(x, {}); diagonal(a, {}); tril(s, {}); tril_indices(n, {}); triu_indices(n, {})",
         "0 1 -2 n//2"),
    each("pad(a, ((4, 2), (0, 1)), '{}'); pad(x, (1, n), '{}')",
         "constant edge wrap reflect symmetric mean median linear_ramp"),
    each("convolve(x, w, '{}'); correlate(x, y[:4], '{}'); convolve(y, x, '{}'); "
         "scipy.signal.fftconvolve(x, w, '{}')",
         "full same valid"),
    each("{}(n)", "zeros eye tri arange hanning blackman bartlett fft.fftfreq fft.rfftfreq diag_indices"),
    "scipy.linalg.hilbert(n)",
    each("nn.{}(a, axis=0); nn.{}(a, where=a > 0)", "softmax log_softmax logsumexp logmeanexp standardize"),
    each("nn.{}(a)", "relu gelu silu elu softplus sigmoid log_sigmoid leaky_relu celu selu mish hard_tanh"),
    each("ops.segment_{}(a, j, 4); ops.segment_{}(x, j, n); ops.segment_{}(x, j, 5, bucket_size=2)",
         "sum max prod"),
    each("random.{}(key, (n, 3))",
         "bits uniform normal exponential gumbel cauchy laplace logistic maxwell rademacher"),
    each("random.{}(key, exp(x))",
         "gamma loggamma poisson chisquare dirichlet pareto rayleigh wald bernoulli categorical"),
    each("linalg.{}(stacked @ stacked.mT); linalg.{}(large @ large.mT); linalg.{}(s @ s.T)",
         "cholesky inv slogdet eigvalsh svdvals qr"),
    each("image.resize(pictures, (n, 9, 3, 2), '{}'); image.resize(picture, (1, 2 * n, 4, 2), '{}')",
         "nearest linear cubic"),
    each(f"lax.conv_general_dilated(picture, {KERNEL}, (2, 1), '{{}}', {LAYOUT})", "SAME VALID SAME_LOWER"),
    each(f"lax.conv_transpose(picture, {KERNEL}, (2, 3), '{{}}')", "SAME VALID"),
    each("lax.reduce_window(x, {}, (3,), (2,), 'SAME')", "0.,lax.add -inf,lax.max 1.,lax.mul 0.,hypot"),
    each("scipy.sparse.linalg.{}(s + s.T, x, tol=1e-7)[0]", "cg bicgstab gmres"),
    each("nn.initializers.{}()(key, (n, 3))", "glorot_uniform he_normal"),
    f"""
    x[0], x[-1], x[n - 1], x[n // 2], x[-n]; x[2] => 3; x[-4] => 4; x[n - 2] => 2; x[array(2)]; x[j], x[-j]
    a[j, 1:], a[:, None, ::-1], a[..., 0], a[arange(n), j % 3], s[j[:, None], j], x[(0, n - 1),]; s[::2, 1::3]
    x.at[-1].set(n), x.at[n // 2].add(1), s.at[diag_indices(n)].set(x); x.at[j].apply(sin); a.at[:, 0].set(x)
    a.reshape(-1), a.reshape(3, -1), a.reshape(n, -1), even.reshape(-1, 2), s.reshape(-1, n)
    squeeze(a[:, :1], 1)
    squeeze(a[:, :1]) => 2; x[1:].reshape(-1, 1); a.ravel("F"); array_equal(x, x), array_equal(x, y)
    arange(1, n), arange(3, n), arange(n, 0, -2), arange(0, 2 * n, 3)
    arange(1., n), arange(2, n, dtype=float)
    linspace(1, 2, n), linspace(1, w, n, False); linspace(0, 1, n, retstep=True); linspace(0, 9, n, dtype=int)
    logspace(0, 1, n), geomspace(1, 8, n); kaiser(n, 3.); eye(n, 3, 1), identity(n), full((n, 2), n)
    mgrid[:n, :2]
    meshgrid(x, y); indices((n, 2)); r_[:n, x]; array([n, 2 * n]) / n; x * n**-1 + n**0.5 + 2**n; x / sqrt(n)
    fromfunction(lambda i, k: i - k, (n, 2)); stack(a, 1), concatenate(stacked)
    block([[s, a], [a.T, eye(3)]])
    split(even, 2); array_split(x, 3); split(x, [1, 3, -1]); split(x, [n // 2]); tile(w, n), tile(a, (2, 1))
    repeat(w, n), repeat(x, 2); repeat(x, j, total_repeat_length=2 * n); resize(x, (2, 5)), resize(w, n)
    roll(x, j[0]), roll(x[1:], 1), roll(w, n); diff(x, 2), ediff1d(x), diff(x[1:]); gradient(x) => 2
    delete(x, 0), delete(a, -1, 0); insert(x, 2, 1.), append(x, y); fill_diagonal(a, w, inplace=False)
    var(x, ddof=1), std(a, 0, ddof=2), var(x, ddof=0.5), mean(x[1:]); median(x), quantile(x, w % 1); cov(a.T)
    average(a, 0, returned=True); max(x[1:], initial=0); argsort(a.ravel()); partition(x, n // 2)
    unwrap(4 * x)
    lax.top_k(x, 1), lax.top_k(x, n), lax.top_k(y, n // 2), lax.top_k(a, 2); top_k(x, 3) => 3
    argpartition(x, -1)
    nonzero(a > 0, size=n), unique(j, size=n), bincount(j, length=n); compress(x > 0, x, size=n)
    isin(j, j[::2] + 1)
    take(a, j, 0, mode="wrap"), take(x, j, fill_value=0), take_along_axis(a, j[:, None] % 3, 1)
    choose(j, y[:3], mode="clip")
    put(x, j, w, "clip", inplace=False), put(y, j, x, inplace=False), place(x, x > 0, y, inplace=False)
    unravel_index(j, (n, 2)), ravel_multi_index((j, j), (n, n), "clip")
    interp(w, sort(x), x), digitize(w, sort(x))
    einsum("ij,ik,kl", a, s, a), einsum("ii", s), einsum("ii->i", s), kron(a, s), linalg.multi_dot([x, s, a])
    linalg.solve(stacked, a[..., None]), linalg.solve(stacked[0], a.T), linalg.det(stacked)
    linalg.solve(s, x)
    linalg.solve(large[0], large[:, 0].T); linalg.lstsq(a, x)[0]; linalg.pinv(a); linalg.norm(a, 2)
    linalg.det(s / 9)
    scipy.linalg.expm(stacked / 9); scipy.linalg.solve_triangular(large, large[..., :1]); linalg.qr(a) => 3
    (lambda u, d, v: (u * d**2) @ v)(*linalg.svd(a, False)); (lambda d, v: (v * d**2) @ v.T)(*linalg.eigh(s))
    scipy.linalg.lu_solve(scipy.linalg.lu_factor(s), a, 1)
    scipy.linalg.cho_solve(scipy.linalg.cho_factor(s @ s.T), x)
    fft.irfft(fft.rfft(x), n), fft.fft(x, norm="forward"), fft.fft(w, n, norm="ortho"), fft.fftshift(a)
    lax.dynamic_slice(y, (j[0],), (n,)), lax.dynamic_update_slice(y, x, (n,)), lax.dynamic_index_in_dim(x, -2)
    lax.slice_in_dim(x, n // 2, None, 2), lax.index_in_dim(x, -1), lax.split(y, (n, 4))
    lax.collapse(stacked, 0, 2)
    lax.pad(x[1:], 1., [(1, 2, 2)]); lax.reduce(a, 0., hypot, (0,))
    lax.cumlogsumexp(x), lax.cumlogsumexp(a, 0, True)
    lax.full((n,), n), lax.iota(int32, n), lax.broadcast(w, (n,)), lax.convert_element_type(n, float32)
    cumprod(x)
    lax.conv_general_dilated_patches(picture, (2, 2), (1, 1), "SAME", {LAYOUT}); lax.map(sin, a, batch_size=2)
    nn.one_hot(j, n), nn.one_hot(j, 3, axis=0); nn.glu(even)
    nn.dot_product_attention(heads, heads, heads, is_causal=True)
    nn.dot_product_attention(heads.swapaxes(1, 3), heads.swapaxes(1, 3), heads.swapaxes(1, 3))
    ravel_pytree([a, x])[1](tile(x, 4))
    random.key_data(random.split(key, n)), random.key_data(random.fold_in(key, n))
    random.randint(key, (n,), 0, n)
    random.permutation(key, n), random.permutation(key, a); random.permutation(key, a, independent=True)
    random.choice(key, n, (4,)), random.choice(key, x, (n,), False)
    random.choice(key, a, (2, n), p=nn.softmax(x))
    random.choice(key, y, (n,), False, nn.softmax(y))
    random.categorical(key, a), random.categorical(key, w, shape=(n,))
    random.truncated_normal(key, -1, 2, (n,)); random.beta(key, 2, 3, (n,)); random.t(key, 3, (n,))
    random.ball(key, n)
    random.binomial(key, 30 * j, 0.3); random.multinomial(key, 9, nn.softmax(x))
    random.geometric(key, 0.2, (n,))
    random.multivariate_normal(key, w, eye(3), (n,)); random.multivariate_normal(key, x, s @ s.T)
    random.orthogonal(key, n)
    scipy.stats.rankdata(j), scipy.stats.mode(j), scipy.stats.sem(x); scipy.stats.gaussian_kde(y)(x)
    scipy.stats.multivariate_normal.logpdf(x, 0 * x, s @ s.T)
    scipy.stats.multivariate_normal.logpdf(a, w, eye(3))
    scipy.stats.dirichlet.logpdf(nn.softmax(x), exp(x))
    scipy.spatial.transform.Rotation.from_rotvec(a).apply(w)
    isin(j, j[1:]); polymul(x[1:], w); scipy.signal.welch(y, nperseg=4, average="median")
    pullback.vmap(lambda row: lax.while_loop(lambda z: z[0] < 99, lambda z: roll(z, 1) * 2, abs(row) + 1))(s)
    (lambda u, d, v: (u @ u.T, d, v @ v.T))(*linalg.svd(a)); scipy.linalg.cholesky(s @ s.T)
    (lambda t, z: z @ t @ z.T)(*scipy.linalg.schur(s)); lax.linalg.lu_pivots_to_permutation(j[:1] * 0, n)
    (lambda t, z: z @ t @ z.T.conj())(*scipy.linalg.rsf2csf(*scipy.linalg.schur(s)))
    scipy.optimize.minimize(lambda z: sum((z - lax.stop_gradient(x)) ** 2), zeros(n), method="BFGS").x
    """,
)]  # fmt: skip
BORROWED = list(_from_tables())
# The borrowed rows that may refuse, by words in their names.
REFUSED = [
    # The structure of the result, or the number of steps in Python, depends on the size.
    *["unstack(", "list(", "lexsort(", "unique(j, True, True, True, 1", 'reflect_type="odd"', "istft("],
    *["poly(", "polydiv(", "roots(", "fiedler_companion"],
    # Whether the call is right, or its answer, depends on the size.
    *["array_equiv(", "dtype=int8", "weights=j[:2] + 1"],
    # The rows themselves call `len`. Those of `OWN` cover these functions.
    *["lu_pivots_to_permutation #", "schur #", "svd #", "scipy.cholesky #", "rsf2csf #"],
]
