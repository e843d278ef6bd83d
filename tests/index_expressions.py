"""Seeded random index expressions, with NumPy's account of the elements that each selects."""

import numpy as np


def random_slice(rng, size):
    ends = [None if rng.random() < 0.5 else int(rng.integers(-size - 2, size + 3)) for _ in range(2)]
    return slice(*ends, [None, None, None, 1, 2, 3, -1, -2][rng.integers(8)])


def random_index(rng, shape):
    """Return a valid index that mixes every kind of item. Its arrays are NumPy's."""
    points = tuple(rng.integers(1, 4, rng.integers(1, 3)))
    items, axis, has_ellipsis = [], 0, False
    while axis < len(shape) and rng.random() < 0.92:
        size = shape[axis]
        kind = rng.choice(list("issssaaamn.b0"))
        taken = 1
        if kind == "i":
            items.append(int(rng.integers(-size, size)))
        elif kind == "0":
            items.append(np.array(rng.integers(-size, size), np.int32))
        elif kind == "s":
            items.append(random_slice(rng, size))
        elif kind == "a":
            extents = [rng.choice([1, extent, extent]) for extent in points[rng.integers(len(points)) :]]
            items.append(rng.integers(-size, size, extents).astype(rng.choice(["int8", "int32", "int64"])))
        elif kind == "m":
            taken = int(rng.integers(1, min(2, len(shape) - axis) + 1))
            items.append(rng.random(shape[axis : axis + taken]) < 0.6)
        elif kind == "." and not has_ellipsis:
            has_ellipsis, taken = True, int(rng.integers(len(shape) - axis + 1))
            items.append(...)
        else:
            taken = 0
            items.append(bool(rng.random() < 0.8) if kind == "b" else None)
        axis += taken
    if has_ellipsis:
        items += [slice(None)] * (len(shape) - axis)
    return tuple(items)


def examples(seed, count):
    """Yield an array of distinct small numbers, an index, and the flat positions that it selects."""
    rng = np.random.default_rng(seed)
    while count:
        shape = tuple(map(int, rng.integers(1, 6, rng.integers(1, 5))))
        positions = np.arange(np.prod(shape)).reshape(shape)
        index = random_index(rng, shape)
        try:
            selected = np.asarray(positions[index])
        except IndexError:
            continue  # The masks and the arrays did not broadcast together.
        count -= 1
        yield rng.permutation(positions.size).reshape(shape).astype(np.float32), index, selected


def is_integer_array(item):
    return isinstance(item, np.ndarray) and item.dtype.kind == "i"


def split_index(index):
    """Return the integer arrays of an index, and the function that puts others in their places."""

    def rebuild(arrays):
        remaining = iter(arrays)
        return tuple(next(remaining) if is_integer_array(item) else item for item in index)

    return [item for item in index if is_integer_array(item)], rebuild


def updated(x, selected, values, combine):
    """Apply the updates one at a time."""
    out = x.flatten()
    for position, value in zip(selected.flat, np.broadcast_to(values, selected.shape).flat, strict=True):
        out[position] = combine(out[position], value)
    return out.reshape(x.shape)
