"""Binds a NumPy simulator of quantum circuits, and differentiates it by the parameter-shift rule.

The simulator stands for any outside program: it knows nothing of tracing. `pure_callback` calls it from
compiled code, and needs the shapes of its results beforehand. For a rotation by the angle a, the derivative
of any probability or expectation f is exactly (f(a + pi/2) - f(a - pi/2)) / 2, so the simulator can supply
that too.

    python -m pullback examples/quantum_circuits.py
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

PAULI = {"RX": [[0, 1], [1, 0]], "RY": [[0, -1j], [1j, 0]], "RZ": [[1, 0], [0, -1]]}
CNOT = np.eye(4)[[0, 1, 3, 2]]


@dataclass(frozen=True)
class Circuit:
    """Gates and measurements are `(name, wires)`. Each rotation takes the next of the circuit's angles.

    A measurement is "expval" (of Z on each wire, multiplied), "probs" or "counts". `shots` is a shot vector:
    all measurements are estimated once for each entry, from that many runs, or exactly for None.
    """

    wires: int
    gates: tuple
    measurements: tuple
    shots: tuple = (None,)


class Simulator:
    """Runs circuits on NumPy state vectors, and counts them."""

    runs = 0

    def run(self, circuit, angles):
        """Return a list with, for each entry of the shot vector, a list of the measurements' results."""
        self.runs += 1
        state, unused = np.eye(2**circuit.wires)[0].reshape((2,) * circuit.wires), iter(angles)
        for name, wires in circuit.gates:
            matrix = CNOT
            if name in PAULI:
                half = next(unused) / 2
                matrix = np.cos(half) * np.eye(2) - 1j * np.sin(half) * np.array(PAULI[name])
            moved = np.moveaxis(state, wires, range(len(wires)))
            state = np.moveaxis(
                (matrix @ moved.reshape(len(matrix), -1)).reshape(state.shape), range(len(wires)), wires
            )
        exact = np.abs(state.ravel()) ** 2
        # A pure callback must give equal results for equal arguments, so the angles seed the noise.
        noise = np.random.default_rng(np.array(angles, np.float64).view(np.uint64))
        estimates = [
            exact if n is None else noise.multinomial(n, exact / exact.sum()) / n for n in circuit.shots
        ]
        return [[measure(each.reshape(state.shape), *m) for m in circuit.measurements] for each in estimates]

    def jacobian(self, circuit, angles, trainable):
        """Like `run`, with a last axis of derivatives by the angles whose positions are in `trainable`."""
        columns = []
        for shift in np.pi / 2 * np.eye(len(angles))[list(trainable)]:
            ahead, behind = self.run(circuit, angles + shift), self.run(circuit, angles - shift)
            columns.append(jax.tree.map(lambda a, b: (a - b) / 2, ahead, behind))
        return jax.tree.map(lambda *each: np.stack(each, axis=-1), *columns)


def measure(probabilities, kind, wires):
    marginal = np.moveaxis(probabilities, wires, range(len(wires))).reshape(2 ** len(wires), -1).sum(axis=1)
    signs = [(-1) ** outcome.bit_count() for outcome in range(len(marginal))]
    return np.float32(marginal if kind == "probs" else marginal @ signs)


def result_shapes(circuit, *last_axis):
    """Return the shapes of a circuit's results or, given a number of trainable angles, of its Jacobian."""

    def shape(kind, wires):
        if kind not in ("expval", "probs"):
            raise NotImplementedError(
                f"The shape of {kind!r} is not known until the circuit has run, so it cannot be compiled. "
                "Measure 'probs' and multiply by the number of shots."
            )
        return jax.ShapeDtypeStruct((2 ** len(wires),) * (kind == "probs") + last_axis, np.float32)

    return [[shape(*measurement) for measurement in circuit.measurements] for _ in circuit.shots]


def call_for_each(method, shapes, circuits, angles, *others):
    """Apply a method of the simulator to a whole batch of circuits in one callback."""

    def on_host(angles):
        return [method(c, np.array(a, np.float64), *rest) for c, a, *rest in zip(circuits, angles, *others)]

    return jax.pure_callback(on_host, shapes, angles, vmap_method="sequential")


def execute(simulator, circuits, angles):
    """Return each circuit's results, given a list of scalar angles for each. This has no derivative."""
    return call_for_each(simulator.run, list(map(result_shapes, circuits)), circuits, angles)


execute_with_jvp = jax.custom_jvp(execute, nondiff_argnums=(0, 1))


@partial(execute_with_jvp.defjvp, symbolic_zeros=True)
def push_forward(simulator, circuits, primals, tangents):
    """An angle that is not differentiated has a symbolic zero tangent, and costs no shifted circuits."""
    (angles,), (directions,) = primals, tangents
    results = execute_with_jvp(simulator, circuits, angles)
    changes = jax.tree.map(jnp.zeros_like, results)
    trainable = [[i for i, d in enumerate(each) if not isinstance(d, SymbolicZero)] for each in directions]
    moving = [number for number, positions in enumerate(trainable) if positions]
    shapes = [result_shapes(circuits[number], len(trainable[number])) for number in moving]
    chosen = ([column[number] for number in moving] for column in (circuits, angles, trainable))
    for number, jacobian in zip(moving, call_for_each(simulator.jacobian, shapes, *chosen)):
        direction = jnp.stack([directions[number][i] for i in trainable[number]])
        # This product is the only use of the tangents, so reverse mode can transpose it.
        changes[number] = jax.tree.map(lambda block, direction=direction: block @ direction, jacobian)
    return results, changes


execute_with_vjp = jax.custom_vjp(execute, nondiff_argnums=(0, 1))


def forward(simulator, circuits, angles):
    return execute_with_vjp(simulator, circuits, angles), angles


def backward(simulator, circuits, angles, cotangents):
    everything = [range(len(each)) for each in angles]
    shapes = [result_shapes(circuit, len(each)) for circuit, each in zip(circuits, angles)]
    jacobians = call_for_each(simulator.jacobian, shapes, circuits, angles, everything)
    terms = jax.tree.map(
        lambda weight, block: jnp.tensordot(weight, block, weight.ndim), cotangents, jacobians
    )
    return ([list(sum(jax.tree.leaves(each))) for each in terms],)


execute_with_vjp.defvjp(forward, backward)

ENTANGLER = Circuit(
    wires=2,
    gates=(("RX", (0,)), ("RY", (1,)), ("CNOT", (0, 1))),
    measurements=(("expval", (1,)), ("probs", (0,))),
)
SAMPLED = Circuit(wires=1, gates=(("RY", (0,)),), measurements=(("expval", (0,)),), shots=(100, 100_000))


def main():
    def cost(execute, simulator, a):
        """In closed form this is cos(a) cos(0.4) + cos(a / 2)² + cos(0.7), of which the last is sampled."""
        [[(parity, probabilities)], [_, (precise,)]] = execute(
            simulator, (ENTANGLER, SAMPLED), [[a, 0.4], [0.7]]
        )
        return parity + probabilities[0] + precise

    a = jnp.array([0.3, 1.1, 2.0])
    print("exact      ", -np.sin(a) * (np.cos(0.4) + 0.5))
    for name, execute in ("custom_jvp", execute_with_jvp), ("custom_vjp", execute_with_vjp):
        simulator = Simulator()
        _, gradients = jax.jit(jax.vmap(jax.value_and_grad(partial(cost, execute, simulator))))(a)
        print(f"{name} ", gradients, f"from {simulator.runs} runs")


if __name__ == "__main__":
    main()
