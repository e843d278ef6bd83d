"""Rotations and vector quantisation against SciPy."""

from itertools import product

import numpy as np
import pytest
import scipy.cluster.vq
import scipy.stats
from scipy.spatial import transform

import pullback
from pullback import jacobian, jit, random, vmap
from pullback.scipy.cluster.vq import vq
from pullback.scipy.spatial.transform import Rotation, Slerp

QUATERNIONS = np.concatenate([np.random.default_rng(0).normal(size=(8, 4)), np.eye(4), [[1e-5, 0, 0, -1]]])
VECTORS = np.random.default_rng(1).normal(size=(13, 3))
SEQUENCES = ["".join(axes) for axes in product("xyz", repeat=3) if axes[0] != axes[1] != axes[2]]
# Each takes the class and a stack of rotations, and serves SciPy's as well as ours.
CALLS = [
    lambda cls, r: r.as_matrix(),
    lambda cls, r: r.as_rotvec(degrees=True),
    lambda cls, r: r[:8].as_mrp(),
    lambda cls, r: r.as_quat(canonical=True, scalar_first=True),
    lambda cls, r: r.magnitude(),
    lambda cls, r: r.apply(VECTORS),
    lambda cls, r: r[0].apply(VECTORS, inverse=True),
    lambda cls, r: (r * r[1].inv()).as_quat(),
    lambda cls, r: r.mean(abs(VECTORS[:, 0])).as_matrix(),
    lambda cls, r: cls.from_matrix(r.as_matrix()).as_quat(),
    lambda cls, r: cls.from_rotvec(r.as_rotvec()).as_quat(),
    lambda cls, r: cls.from_rotvec(VECTORS, degrees=True).as_quat(),
    lambda cls, r: cls.from_mrp(VECTORS).as_quat(),
    lambda cls, r: cls.from_euler("zx", VECTORS[:, :2], degrees=True).as_quat(),
    lambda cls, r: cls.from_euler("Y", 0.3).as_quat(),
    lambda cls, r: cls.concatenate([r[2], cls.identity(), cls.identity(2), r]).as_quat(),
]


@pytest.fixture(autouse=True)
def double_precision():
    with pullback.enable_x64(True):
        yield


def assert_close(actual, expected, atol=1e-12):
    np.testing.assert_allclose(np.asarray(actual), expected, 0, atol, strict=True)


def test_rotations():
    everything = lambda cls, q: [call(cls, cls.from_quat(q)) for call in CALLS]
    expected = everything(transform.Rotation, QUATERNIONS)
    for results in (
        everything(Rotation, QUATERNIONS),
        jit(everything, static_argnums=0)(Rotation, QUATERNIONS),
    ):
        for result, value in zip(results, expected, strict=True):
            assert_close(result, value)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("sequence", SEQUENCES + [sequence.upper() for sequence in SEQUENCES])
def test_euler_angles(sequence):
    locked = [
        [0.3, middle * np.pi / 2, 0.4] for middle in ((0, 2) if sequence[0] == sequence[2] else (-1, 1))
    ]
    ours, theirs = (
        cls.from_euler(sequence, np.r_[VECTORS, locked]) for cls in (Rotation, transform.Rotation)
    )
    assert_close(ours.as_quat(), theirs.as_quat())
    assert_close(ours.as_euler(sequence), theirs.as_euler(sequence))


def test_rotation_vectors_are_differentiable_at_zero():
    assert_close(jacobian(lambda v: Rotation.from_rotvec(v).as_rotvec())(np.zeros(3)), np.eye(3))


def test_a_stack_is_a_pytree():
    stack = vmap(Rotation.from_rotvec)(VECTORS)
    assert len(stack) == 13 and not stack.single and stack[0].single
    assert_close(vmap(Rotation.as_matrix)(stack), transform.Rotation.from_rotvec(VECTORS).as_matrix())


def test_random_rotations_are_uniform():
    heights = Rotation.random(random.key(0), 2000).apply(np.array([0.0, 0, 1]))[:, 2]
    assert scipy.stats.kstest(np.asarray(heights), scipy.stats.uniform(-1, 2).cdf).pvalue > 1e-3


def test_interpolation():
    times, wanted = np.array([0, 1, 3, 4.5]), np.array([0, 0.3, 1, 2.9, 4.5])
    ours = Slerp.init(times, Rotation.from_quat(QUATERNIONS[:4]))
    theirs = transform.Slerp(times, transform.Rotation.from_quat(QUATERNIONS[:4]))
    assert_close(jit(lambda slerp: slerp(wanted).as_matrix())(ours), theirs(wanted).as_matrix())
    assert_close(ours(0.3).as_matrix(), theirs(0.3).as_matrix())


@pytest.mark.parametrize("points", [VECTORS, VECTORS[:, 0]])
def test_vector_quantisation(points):
    for function in vq, jit(vq):
        for ours, theirs in zip(
            function(points[4:], points[:4]), scipy.cluster.vq.vq(points[4:], points[:4])
        ):
            np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Rotation.from_quat(np.ones(3)), ValueError, "Rotation.from_quat: .*ends in"),
        (lambda: Rotation.from_euler("xY", np.ones(2)), ValueError, "not a sequence of axes"),
        (lambda: Rotation.identity().as_euler("xxy"), ValueError, "not a sequence of axes"),
        (lambda: len(Rotation.identity()), TypeError, "single rotation"),
        (lambda: Slerp.init(np.ones(3), Rotation.identity(2)), ValueError, "a time for each"),
        (lambda: vq(np.ones((2, 2)), np.ones(2)), ValueError, "vq: obs has the shape"),
    ],
)
def test_errors_name_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()
