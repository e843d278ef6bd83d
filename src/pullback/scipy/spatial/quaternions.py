"""Unit quaternions (x, y, z, w) along a last axis, and their conversions to other forms of a rotation."""

import re
from functools import reduce
from math import pi

from pullback import numpy as jnp
from pullback.core import dtypes
from pullback.core.values import Array
from pullback.primitives.special import polynomial

# Below this squared size, three terms of a series are exact, and keep derivatives finite at zero.
_SMALL_SQUARE = 1e-6


def _square(x: Array) -> Array:
    return jnp.sum(x * x, -1, keepdims=True)


def normalised(q: Array) -> Array:
    """Return `q` with length 1."""
    return q / jnp.sqrt(_square(q))


def canonical(q: Array) -> Array:
    """Return whichever of `q` and `-q` has a positive first component other than zero, starting from w."""
    x, y, z, w = jnp.unstack(q, axis=-1)
    leading = jnp.where(w != 0, w, jnp.where(x != 0, x, jnp.where(y != 0, y, z)))
    return jnp.where(leading[..., None] < 0, -q, q)  # type: ignore[no-any-return]


def product(p: Array, q: Array) -> Array:
    """Return the rotation by `q` and then by `p`."""
    p, q = jnp.broadcast_arrays(p, q)
    (u, a), (v, b) = ((each[..., :3], each[..., 3:]) for each in (p, q))
    return jnp.concatenate([a * v + b * u + jnp.cross(u, v), a * b - jnp.sum(u * v, -1, keepdims=True)], -1)


def from_rotvec(vector: Array) -> Array:
    """Return the rotation about `vector` by its length."""
    square = _square(vector)
    small = square < _SMALL_SQUARE
    angle = jnp.sqrt(jnp.where(small, 1, square))
    scale = jnp.where(small, polynomial(square, [1 / 2, -1 / 48, 1 / 3840]), jnp.sin(angle / 2) / angle)
    w = jnp.where(small, polynomial(square, [1, -1 / 8, 1 / 384]), jnp.cos(angle / 2))
    return jnp.concatenate([scale * vector, w], -1)


def to_rotvec(q: Array) -> Array:
    """Return the axis times the angle, which is at most pi."""
    q = canonical(q)
    square = _square(q[..., :3])
    small = square < _SMALL_SQUARE
    sine = jnp.sqrt(jnp.where(small, 1, square))
    series = polynomial(square, [2, 1 / 3, 3 / 20])
    return q[..., :3] * jnp.where(small, series, 2 * jnp.arctan2(sine, q[..., 3:]) / sine)  # type: ignore[no-any-return]


def from_matrix(m: Array) -> Array:
    """Each row of 4 q q' is linear in the matrix. The one with the greatest diagonal has the most digits."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = (jnp.unstack(row, axis=-1) for row in jnp.unstack(m, axis=-2))
    rows = [
        [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
        [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
        [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
        [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
    ]
    best, greatest = jnp.stack(rows[0], -1), rows[0][0]
    for at, row in list(enumerate(rows))[1:]:
        best = jnp.where((row[at] > greatest)[..., None], jnp.stack(row, -1), best)
        greatest = jnp.maximum(greatest, row[at])
    return normalised(best)


def to_matrix(q: Array) -> Array:
    """Return the matrix that rotates a column vector."""
    x, y, z, w = jnp.unstack(q, axis=-1)
    rows = [
        [w * w + x * x - y * y - z * z, 2 * (x * y - z * w), 2 * (x * z + y * w)],
        [2 * (x * y + z * w), w * w - x * x + y * y - z * z, 2 * (y * z - x * w)],
        [2 * (x * z - y * w), 2 * (y * z + x * w), w * w - x * x - y * y + z * z],
    ]
    return jnp.stack([jnp.stack(row, -1) for row in rows], -2)


def euler_axes(name: str, seq: str, least: int) -> list[int]:
    """Return the numbers of the axes that `seq` names."""
    if not re.fullmatch(f"[xyz]{{{least},3}}|[XYZ]{{{least},3}}", seq) or re.search(r"(.)\1", seq):
        raise ValueError(
            f"{name}: {seq!r} is not a sequence of axes. Give {'3' if least == 3 else '1 to 3'} letters from "
            "'xyz' (fixed axes) or from 'XYZ' (axes that turn along), with no letter twice in a row."
        )
    return ["xyz".index(letter) for letter in seq.lower()]


def from_euler(axes: list[int], intrinsic: bool, angles: Array) -> Array:
    """Return the result of turning about each axis in order."""

    def about(axis: int, angle: Array) -> Array:
        parts = [jnp.sin(angle / 2) if at == axis else jnp.zeros_like(angle) for at in range(3)]
        return jnp.stack([*parts, jnp.cos(angle / 2)], -1)

    turns = list(map(about, axes, jnp.unstack(angles, axis=-1)))
    return reduce(product, turns if intrinsic else turns[::-1])


def to_euler(axes: list[int], intrinsic: bool, q: Array) -> Array:
    """The method of Bernardes and Viollet (2022). In gimbal lock, the last angle is zero."""
    i, j, last = axes[::-1] if intrinsic else axes
    k = 3 - i - j
    sign = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = q[..., 3], q[..., i], q[..., j], sign * q[..., k]
    if last != i:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * jnp.arctan2(jnp.hypot(c, d), jnp.hypot(a, b))
    half_sum, half_difference = jnp.arctan2(b, a), jnp.arctan2(d, c)
    # In lock only one of the two halves is defined, and the other is free to cancel the last angle.
    margin, cancelling = max(1e-7, 8 * dtypes.epsilon(q.dtype)), 1 if intrinsic else -1
    half_difference = jnp.where(middle < margin, cancelling * half_sum, half_difference)
    half_sum = jnp.where(middle > pi - margin, cancelling * half_difference, half_sum)
    angles = [half_sum - half_difference, middle, half_sum + half_difference]
    if last != i:
        angles[1:] = middle - pi / 2, sign * angles[2]
    stacked = jnp.stack(angles[::-1] if intrinsic else angles, -1)
    return stacked - jnp.where(abs(stacked) > pi, 2 * pi * jnp.sign(stacked), 0)  # type: ignore[no-any-return]
