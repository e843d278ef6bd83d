"""Rotations in three dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pullback import numpy as jnp
from pullback import random
from pullback.core.values import Array, ArrayLike
from pullback.scipy.spatial import quaternions
from pullback.scipy.special.promotion import promote_real


def _checked(name: str, x: ArrayLike, *trailing: int) -> Array:
    [x] = promote_real(name, x)
    if x.shape[-len(trailing) :] != trailing:
        raise ValueError(
            f"Rotation.{name}: got an array of shape {x.shape}. Pass one whose shape ends in {trailing}."
        )
    return x


class Rotation(NamedTuple):
    """One rotation or a stack of them, held as unit quaternions (x, y, z, w)."""

    quat: Array

    @classmethod
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """Return one stack of all the rotations."""
        return cls(jnp.concatenate([jnp.atleast_2d(each.quat) for each in rotations]))

    @classmethod
    def from_euler(cls, seq: str, angles: ArrayLike, degrees: bool = False) -> Rotation:
        """Return the result of turning about up to three axes: fixed ones ("xyz") or moving ones ("XYZ")."""
        axes = quaternions.euler_axes("Rotation.from_euler", seq, 1)
        angles = _checked("from_euler", jnp.atleast_1d(jnp.asarray(angles)), len(axes))
        return cls(quaternions.from_euler(axes, seq.isupper(), jnp.deg2rad(angles) if degrees else angles))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Rotation:
        """Return the rotation that an orthogonal matrix describes."""
        return cls(quaternions.from_matrix(_checked("from_matrix", matrix, 3, 3)))

    @classmethod
    def from_mrp(cls, mrp: ArrayLike) -> Rotation:
        """Return the rotation with these modified Rodrigues parameters: the axis times `tan(angle / 4)`."""
        mrp = _checked("from_mrp", mrp, 3)
        square = jnp.sum(mrp * mrp, -1, keepdims=True)
        return cls(jnp.concatenate([2 * mrp, 1 - square], -1) / (1 + square))

    @classmethod
    def from_quat(cls, quat: ArrayLike) -> Rotation:
        """Return the rotation of a quaternion (x, y, z, w) of any length."""
        return cls(quaternions.normalised(_checked("from_quat", quat, 4)))

    @classmethod
    def from_rotvec(cls, rotvec: ArrayLike, degrees: bool = False) -> Rotation:
        """Return the rotation about a vector by its length."""
        rotvec = _checked("from_rotvec", rotvec, 3)
        return cls(quaternions.from_rotvec(jnp.deg2rad(rotvec) if degrees else rotvec))

    @classmethod
    def identity(cls, num: int | None = None, dtype: Any = float) -> Rotation:
        """Return the rotation that moves nothing, or a stack of `num` of them."""
        return cls(jnp.broadcast_to(jnp.array([0, 0, 0, 1], dtype), (4,) if num is None else (num, 4)))

    @classmethod
    def random(cls, random_key: ArrayLike, num: int | None = None) -> Rotation:
        """Return a uniformly random rotation, or a stack of `num` of them."""
        return cls.from_quat(random.normal(random_key, (4,) if num is None else (num, 4)))

    @property
    def single(self) -> bool:
        """Whether this is one rotation and not a stack."""
        return self.quat.ndim == 1

    def __getitem__(self, indexer: Any) -> Rotation:  # type: ignore[override]
        if self.single:
            raise TypeError("A single rotation is not subscriptable. Stack it with Rotation.concatenate.")
        return Rotation(self.quat[indexer])

    def __len__(self) -> int:
        if self.single:
            raise TypeError("A single rotation has no len(). Stack it with Rotation.concatenate.")
        return len(self.quat)

    def __mul__(self, other: Rotation) -> Rotation:  # type: ignore[override]
        """Return the rotation by `other` and then by this one."""
        return Rotation.from_quat(quaternions.product(self.quat, other.quat))

    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        """Return the vectors rotated, or rotated back."""
        subscripts = "...ji,...j->...i" if inverse else "...ij,...j->...i"
        return jnp.einsum(subscripts, self.as_matrix(), _checked("apply", vectors, 3))

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """Return the three angles from which `from_euler` makes this rotation."""
        angles = quaternions.to_euler(
            quaternions.euler_axes("Rotation.as_euler", seq, 3), seq.isupper(), self.quat
        )
        return jnp.rad2deg(angles) if degrees else angles

    def as_matrix(self) -> Array:
        """Return the matrix that rotates a column vector."""
        return quaternions.to_matrix(self.quat)

    def as_mrp(self) -> Array:
        """Return the modified Rodrigues parameters."""
        q = quaternions.canonical(self.quat)
        return q[..., :3] / (1 + q[..., 3:])

    def as_rotvec(self, degrees: bool = False) -> Array:
        """Return the axis times the angle."""
        vector = quaternions.to_rotvec(self.quat)
        return jnp.rad2deg(vector) if degrees else vector

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """Return the quaternion (x, y, z, w), or (w, x, y, z). The canonical one has no negative w."""
        q = quaternions.canonical(self.quat) if canonical else self.quat
        return jnp.roll(q, 1, -1) if scalar_first else q

    def inv(self) -> Rotation:
        """Return the rotation that undoes this one."""
        return Rotation(jnp.concatenate([-self.quat[..., :3], self.quat[..., 3:]], -1))

    def magnitude(self) -> Array:
        """Return the angle, in radians."""
        return 2 * jnp.arctan2(jnp.linalg.norm(self.quat[..., :3], axis=-1), abs(self.quat[..., 3]))

    def mean(self, weights: ArrayLike | None = None) -> Rotation:
        """Return the rotation whose matrix is nearest to those of the stack, by weighted least squares."""
        q = self.quat.reshape(-1, 4)
        weights = jnp.ones_like(q[:, 0]) if weights is None else jnp.asarray(weights, q.dtype)
        if weights.shape != q.shape[:1]:
            raise ValueError(
                f"Rotation.mean: the weights have the shape {weights.shape}. Pass {q.shape[0]} of them."
            )
        return Rotation(jnp.linalg.eigh((q * weights[:, None]).T @ q)[1][:, -1])


class Slerp(NamedTuple):
    """Interpolates between rotations at a constant angular speed. Make one with `Slerp.init`."""

    times: Array
    timedelta: Array
    rotations: Rotation
    rotvecs: Array

    @classmethod
    def init(cls, times: ArrayLike, rotations: Rotation) -> Slerp:
        """Return the interpolator that passes through `rotations` at the increasing `times`."""
        if not isinstance(rotations, Rotation):
            raise TypeError(f"Slerp.init: rotations is a {type(rotations).__name__}. Pass a Rotation.")
        times = jnp.asarray(times, rotations.quat.dtype)
        if times.ndim != 1 or times.size < 2 or rotations.quat.shape != (times.size, 4):
            raise ValueError(
                f"Slerp.init: times and rotations have shapes {times.shape} and {rotations.quat.shape[:-1]}. "
                "Pass at least two rotations, and a time for each."
            )
        starts, ends = Rotation(rotations.quat[:-1]), Rotation(rotations.quat[1:])
        return cls(times, jnp.diff(times), starts, (starts.inv() * ends).as_rotvec())

    def __call__(self, times: ArrayLike) -> Rotation:
        """Return the rotations at `times`. Outside the known times, the nearest interval goes on."""
        times = jnp.asarray(times, self.times.dtype)
        interval = jnp.clip(jnp.searchsorted(self.times, times) - 1, 0, self.timedelta.size - 1)
        share = (times - self.times[interval]) / self.timedelta[interval]
        turn = Rotation.from_rotvec(self.rotvecs[interval] * share[..., None])
        return Rotation(self.rotations.quat[interval]) * turn
