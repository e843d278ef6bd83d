"""The operations of random programs, of a random generator and two arrays of one dtype and any shapes.

Floats hold small whole numbers throughout, so sums are exact in any order and results must be equal.
"""

from math import prod

import numpy as np

import pullback
import pullback.numpy as jnp
from pullback import lax

MOST_ELEMENTS = 400_000
# By name: the function, and a bound on its result given bounds on its operands and their larger size.
OPERATIONS = {}


def operation(growth):
    def register(function):
        OPERATIONS[function.__name__] = function, growth
        return function

    return register


moves = operation(lambda x, y, size: max(x, y))
combines = operation(lambda x, y, size: 2 * (x + 1) * (y + 1))
sums = operation(lambda x, y, size: 8 * (x + 1) * (y + 1) * (size + 1))


def is_kind(x, kind):
    return jnp.issubdtype(x.dtype, kind)


def ordered(x):
    return x.real if is_kind(x, jnp.complexfloating) else x


def numeric(x):
    return x.astype(jnp.int32) if x.dtype == bool else x


def at_least(x, rank):
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


def fit(rng, x, shape, broadcasts=False):
    """Return an array of `shape`, or one that broadcasts to it, made of views of `x`."""
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if x.size == prod(shape):
        return x.T if x.shape[::-1] == shape else x.reshape(shape)
    if not x.size:
        return jnp.ones(shape, x.dtype)
    if x.ndim and x.shape == shape[: x.ndim]:
        x = x.reshape(x.shape + (1,) * (len(shape) - x.ndim))
    while x.ndim > len(shape):
        x = x[rng.randrange(x.shape[0])]
    x = at_least(x, len(shape))
    for axis, (size, wanted) in enumerate(zip(x.shape, shape)):
        if size > wanted:
            start = rng.choice([0, size - wanted, rng.randint(0, size - wanted)])
            x = lax.slice_in_dim(x, start, start + wanted, axis=axis)
    for axis, (size, wanted) in enumerate(zip(x.shape, shape)):
        if 1 < size < wanted and rng.random() < 0.5:
            x = lax.slice_in_dim(jnp.repeat(x, -(-wanted // size), axis), 0, wanted, axis=axis)
        elif 1 < size < wanted:
            before = rng.randint(0, wanted - size)
            edges = [(before, wanted - size - before, 0) if at == axis else (0, 0, 0) for at in range(x.ndim)]
            x = lax.pad(x, jnp.ones((), x.dtype), edges)
    return x if broadcasts else jnp.broadcast_to(x, shape)


def whole_numbers(x):
    return jnp.clip(ordered(x).astype(jnp.float32), -100, 100).astype(jnp.int32)


def scalar_index(rng, x):
    return whole_numbers(fit(rng, x, ())) + rng.randint(-1, 3)


def indices(rng, y, shape, size):
    """Return indices for an axis of `size`: some repeated, some negative and some out of bounds."""
    noise = np.random.default_rng(rng.getrandbits(32)).integers(-1, size + 1, shape, dtype=np.int32)
    return jnp.asarray(noise) if rng.random() < 0.3 else whole_numbers(fit(rng, y, shape)) + noise


def some_axes(rng, x):
    return tuple(axis for axis in range(x.ndim) if rng.random() < 0.5)


def one_axis(rng, x):
    x = at_least(x, 1)
    return x, rng.randrange(x.ndim)


@moves
def same(rng, x, y):
    return x


@moves
def transpose(rng, x, y):
    return x.transpose(rng.sample(range(x.ndim), x.ndim))


@moves
def reverse(rng, x, y):
    return jnp.flip(x, some_axes(rng, x))


@moves
def reshape(rng, x, y):
    shape, rest = [], x.size
    for _ in range(rng.randint(0, 3) if rest else 0):
        shape.append(rng.choice([size for size in (*range(1, 70), *x.shape) if rest % size == 0]))
        rest //= shape[-1]
    shape.insert(rng.randint(0, len(shape)), rest)
    return x.reshape(shape)


@moves
def cut(rng, x, y):
    def part(size):
        start, stop = rng.choice([0, 0, 1, 2, size // 2]), size - rng.choice([0, 0, 1, 2, size // 3])
        return slice(start, stop, rng.choice([1, 1, 1, 2, 3, 5]))

    return x[tuple(map(part, x.shape))]


@moves
def row(rng, x, y):
    x, axis = one_axis(rng, x)
    return lax.index_in_dim(x, rng.randrange(x.shape[axis]), axis, rng.random() < 0.3) if x.size else x


@moves
def broadcast(rng, x, y):
    size, axis = rng.choice([1, 2, 3, 4, 5, 16, 17, 33]), rng.randint(0, x.ndim)
    if x.size * size > MOST_ELEMENTS or x.ndim > 3:
        return x
    return jnp.broadcast_to(jnp.expand_dims(x, axis), (*x.shape[:axis], size, *x.shape[axis:]))


@moves
def pad(rng, x, y):
    def edges(size):
        widths = [0, 0, 1, 1, 2, 17 if x.ndim < 3 else 0, -1 if size > 1 else 0]
        return rng.choice(widths), rng.choice(widths), rng.choice([0, 0, 0, 1, 2]) * (x.size < 20_000)

    value = fit(rng, y, ()) if rng.random() < 0.5 else jnp.zeros((), x.dtype)
    return lax.pad(x, value, list(map(edges, x.shape))) if x.size < MOST_ELEMENTS else x


@moves
def concatenate(rng, x, y):
    x, axis = one_axis(rng, x)
    if 3 * x.size > MOST_ELEMENTS:
        return x
    sizes = [rng.choice([0, 1, 2, 16, x.shape[axis]]) for _ in range(rng.choice([1, 1, 2, 4]))]
    shapes = [(*x.shape[:axis], min(size, x.shape[axis] + 1), *x.shape[axis + 1 :]) for size in sizes]
    parts = [x, *[fit(rng, rng.choice([x, y]), shape) for shape in shapes]]
    return jnp.concatenate(rng.sample(parts, len(parts)), axis)


@moves
def roll(rng, x, y):
    x, axis = one_axis(rng, x)
    return jnp.roll(x, rng.choice([1, -1, 3, 20, scalar_index(rng, y)]), axis)


@moves
def where(rng, x, y):
    y = fit(rng, y, x.shape, True)
    if x.ndim and rng.random() < 0.5:
        first, second = (lax.broadcasted_iota(jnp.int32, x.shape, rng.randrange(x.ndim)) for _ in range(2))
        return jnp.where(rng.choice([first < second, first % 3 == 1, first >= 17, first == second + 1]), x, y)
    return jnp.where(ordered(y) > 0, x, y)


@moves
def extreme(rng, x, y):
    return rng.choice([jnp.maximum, jnp.minimum])(ordered(x), ordered(fit(rng, y, x.shape, True)))


@moves
def compare(rng, x, y):
    test = rng.choice([jnp.less, jnp.greater_equal, jnp.equal, jnp.not_equal])
    return test(ordered(x), ordered(fit(rng, y, x.shape, True)))


@combines
def arithmetic(rng, x, y):
    x, y = numeric(x), numeric(fit(rng, y, x.shape, True))
    choices = [jnp.add, jnp.subtract, jnp.multiply, lambda x, y: x * y + x, lambda x, y: 2 * y - x + 1]
    if is_kind(x, jnp.integer):
        choices += [jnp.bitwise_xor, jnp.floor_divide, jnp.remainder, jnp.right_shift]
    return rng.choice(choices)(x, y)


@pullback.custom_jvp
def snapped(x):
    return jnp.round(x)


snapped.defjvps(lambda dx, out, x: dx)


@combines
def costly(rng, x, y):
    if x.dtype not in (jnp.float32, jnp.float64):
        return x + x
    return snapped(3 * rng.choice([jnp.sin, jnp.tanh, jnp.cos])(jnp.clip(x, -50, 50)))


@sums
def stencil(rng, x, y):
    x, axis = one_axis(rng, numeric(x))
    if x.shape[axis] < 3:
        return x
    left, middle, right = (lax.slice_in_dim(x, at, x.shape[axis] - 2 + at, axis=axis) for at in range(3))
    inner = left + right - middle
    if rng.random() < 0.5:
        return x.at[(slice(None),) * axis + (slice(1, -1),)].set(inner)
    return jnp.pad(inner, [(1, 1) if at == axis else (0, 0) for at in range(x.ndim)])


@sums
def total(rng, x, y):
    return jnp.sum(x, some_axes(rng, x) or None, numeric(x).dtype, keepdims=rng.random() < 0.4)


@moves
def peak(rng, x, y):
    reduction = rng.choice([jnp.max, jnp.min, jnp.max, jnp.any, jnp.all])
    return reduction(ordered(x), some_axes(rng, x), keepdims=rng.random() < 0.4) if x.size else x


@sums
def centre(rng, x, y):
    x, axis = one_axis(rng, ordered(numeric(x)))
    if not x.size:
        return x
    shifted = x - x.max(axis, keepdims=True)
    return shifted + shifted.sum(rng.choice([axis, axis, 0, -1]), x.dtype, keepdims=True)


@moves
def position(rng, x, y):
    x, axis = one_axis(rng, ordered(x))
    return rng.choice([jnp.argmax, jnp.argmin])(x, axis) if x.size else x


@sums
def running(rng, x, y):
    x, axis = one_axis(rng, ordered(numeric(x)))
    # The derivative of a running extreme is a long program, which the tests of primitives cover.
    return rng.choice([lax.cumsum, lax.cumsum, lambda x, *rest: lax.cummax(lax.stop_gradient(x), *rest)])(
        x, axis, rng.random() < 0.3
    )


@sums
def product(rng, x, y):
    x, y = at_least(numeric(x), 1), numeric(y)
    roles = [rng.choice("ffcb") for _ in x.shape]
    roles[rng.randrange(x.ndim)] = "c"
    contracted, batch = ([axis for axis, role in enumerate(roles) if role == kind] for kind in "cb")
    widest = MOST_ELEMENTS * 20 // max(x.size, 1)
    for excluded in (contracted, [axis for axis, role in enumerate(roles) if role == "f"]):
        kept = prod(size for axis, size in enumerate(x.shape) if axis not in excluded)
        widest = min(widest, MOST_ELEMENTS // max(kept, 1))
    columns = min(rng.choice([1, 2, 3, 4, 6, 15, 16, 17, 48, 64, 65, 100, *y.shape]), max(widest, 1))
    order = rng.sample([*contracted, *batch, None], len(contracted + batch) + 1)
    y = fit(rng, y, [columns if axis is None else x.shape[axis] for axis in order])
    numbers = [(axes, [order.index(axis) for axis in axes]) for axes in (contracted, batch)]
    if rng.random() < 0.5:
        return lax.dot_general(x, y, numbers)
    return lax.dot_general(y, x, [pair[::-1] for pair in numbers])


@sums
def convolve(rng, x, y):
    x, y = at_least(numeric(x), 3), numeric(y)
    if not 0 < x.size < 40_000 or x.ndim > 4:
        return x
    spatial = "HW"[: x.ndim - 2]
    layout = rng.choice([f"N{spatial}C", f"NC{spatial}"])
    channels = x.shape[layout.index("C")]
    groups = rng.choice([1, 1, 1, min(channels, 2 - channels % 2), channels])
    outputs = groups * (rng.choice([1, 2, 3, 16, 17]) if groups < 3 and x.size < 5000 * channels else 1)
    kernel = fit(rng, y, [*[rng.randint(1, 3) for _ in spatial], channels // groups, outputs])
    strides, spacing, dilation = ([rng.choice([1, 1, 1, 2]) for _ in spatial] for _ in range(3))
    padding = [(rng.randint(0, 2), rng.randint(0, 2)) for _ in spatial]
    layouts = layout, f"{spatial}IO", layout
    return lax.conv_general_dilated(x, kernel, strides, padding, spacing, dilation, layouts, groups)


@sums
def pool(rng, x, y):
    x = ordered(numeric(x))
    window, strides = ([rng.choice([1, 2, 3][: 3 if x.ndim < 4 else 2]) for _ in x.shape] for _ in range(2))
    padding = rng.choice(["SAME", "VALID"])
    if is_kind(x, jnp.floating) and rng.random() < 0.5:
        return lax.reduce_window(x, np.array(-np.inf, x.dtype), lax.max, window, strides, padding)
    return lax.reduce_window(x, np.array(0, x.dtype), lax.add, window, strides, padding)


@moves
def gather(rng, x, y):
    x, axis = one_axis(rng, x)
    if not x.size:
        return x
    size = x.shape[axis]
    if rng.random() < 0.3:
        return jnp.take_along_axis(x, indices(rng, y, x.shape, size), axis, mode="clip")
    shape = rng.choice([(), (1,), (size,), (min(size, 17),), (2, min(size, 3))])
    mode = rng.choice([{"mode": "clip"}, {"mode": "fill", "fill_value": 1}])
    return x.at[(slice(None),) * axis + (indices(rng, y, shape, size),)].get(**mode)


@sums
def scatter(rng, x, y):
    method = rng.choice(["add", "add", "max", "set"])
    x, axis = one_axis(rng, ordered(numeric(x)))
    if not x.size:
        return x
    size = x.shape[axis]
    shape = rng.choice([(), (1,), (size,), (min(size, 17),)])
    places = indices(rng, y, shape, size)
    if method == "set" and shape:  # Which of several writes to one place stays is not defined.
        places = jnp.asarray(rng.sample(range(size + 2), shape[0]))
    values = fit(rng, ordered(numeric(y)), (*x.shape[:axis], *shape, *x.shape[axis + 1 :]))
    return getattr(x.at[(slice(None),) * axis + (places,)], method)(values)


def _window(rng, x, y):
    sizes = [min(size, rng.choice([size, size, 1, 2, size // 2, max(size - 1, 0)])) for size in x.shape]
    return [scalar_index(rng, y) if rng.random() < 0.7 else np.int32(1) for _ in sizes], sizes


@moves
def dynamic_slice(rng, x, y):
    return lax.dynamic_slice(x, *_window(rng, x, y))


@moves
def dynamic_update(rng, x, y):
    starts, sizes = _window(rng, x, y)
    return lax.dynamic_update_slice(x, fit(rng, rng.choice([x, y, y]), sizes), starts)


@combines
def update_row(rng, x, y):
    x, y = at_least(numeric(x), 1), numeric(y)
    if not x.size:
        return x
    at = scalar_index(rng, y)
    return x.at[at].set(x[at - rng.choice([0, 0, 1])] + fit(rng, y, x.shape[1:], True))


@moves
def update_part(rng, x, y):
    where = tuple(slice(rng.randint(0, 1), size - rng.randint(0, 1), rng.randint(1, 2)) for size in x.shape)
    return x.at[where].set(fit(rng, rng.choice([x, y]), x[where].shape))
