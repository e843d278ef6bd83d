"""Ground state of a three-spin Ising chain, by backpropagation and by the parameter-shift rule."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pennylane as qml

jax.config.update("jax_enable_x64", True)
FIELD = 0.8
hamiltonian = qml.Hamiltonian(
    [-1.0, -1.0] + [-FIELD] * 3,
    [qml.Z(0) @ qml.Z(1), qml.Z(1) @ qml.Z(2), qml.X(0), qml.X(1), qml.X(2)],
)


def circuit(angles):
    for layer in range(3):
        if layer:
            qml.CNOT([0, 1])
            qml.CNOT([1, 2])
        for wire in range(3):
            qml.RY(angles[layer, wire], wires=wire)
    return qml.expval(hamiltonian)


kron = lambda *factors: functools.reduce(np.kron, factors)
I, X, Z = np.eye(2), np.array([[0.0, 1.0], [1.0, 0.0]]), np.diag([1.0, -1.0])
MATRIX = -kron(Z, Z, I) - kron(I, Z, Z) - FIELD * (kron(X, I, I) + kron(I, X, I) + kron(I, I, X))


def energy_by_hand(angles):
    flip = np.eye(4)[[0, 1, 3, 2]]
    state = np.eye(8)[0]
    for layer, row in enumerate(angles):
        if layer:
            state = kron(I, flip) @ kron(flip, I) @ state
        state = kron(*[np.cos(a / 2) * I + np.sin(a / 2) * X @ Z for a in row]) @ state
    return state @ MATRIX @ state


def gradient_by_hand(angles):
    steps = 1e-5 * np.eye(9).reshape(9, 3, 3)
    return np.reshape(
        [(energy_by_hand(angles + h) - energy_by_hand(angles - h)) / 2e-5 for h in steps], (3, 3)
    )


starts = np.random.default_rng(8).uniform(0.1, 1.0, size=(3, 3, 3))
ground = np.linalg.eigvalsh(MATRIX)[0]
optimiser = optax.adam(0.1, b1=0.8)
gaps = []
for method in ["backprop", "parameter-shift"]:
    energy = qml.QNode(circuit, qml.device("default.qubit", wires=3), interface="jax", diff_method=method)
    values, grads = jax.jit(jax.vmap(jax.value_and_grad(energy)))(jnp.asarray(starts))
    np.testing.assert_allclose(values, [energy_by_hand(s) for s in starts], atol=1e-9)
    np.testing.assert_allclose(grads, [gradient_by_hand(s) for s in starts], atol=1e-7)

    @jax.jit
    def descend(angles, state):
        updates, state = optimiser.update(jax.grad(energy)(angles), state)
        return optax.apply_updates(angles, updates), state

    angles = jnp.asarray(starts[0])
    state = optimiser.init(angles)
    for _ in range(80):
        angles, state = descend(angles, state)
    gaps.append(energy_by_hand(np.asarray(angles)) - ground)

assert all(-1e-9 < gap < 1e-2 for gap in gaps), gaps
print(f"ok {max(gaps):.2e}")
