"""PennyLane: noise, shots, broadcasting, adjoint and second derivatives, entropies and a pulse."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml

jax.config.update("jax_enable_x64", True)
angles = np.array([0.3, 1.1, 2.0])


def entangled(angle):
    qml.RY(angle, 0)
    qml.CNOT([0, 1])
    return qml.expval(qml.Z(1))


exact = qml.device("default.qubit", wires=2)
backprop = qml.QNode(entangled, exact)
np.testing.assert_allclose(backprop(jnp.asarray(angles)), np.cos(angles))
np.testing.assert_allclose(jax.jit(jax.vmap(jax.hessian(backprop)))(angles), -np.cos(angles))
for device in (exact, qml.device("lightning.qubit", wires=2)):
    adjoint = qml.QNode(entangled, device, diff_method="adjoint")
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(adjoint)))(angles), -np.sin(angles))


@jax.jit
def sampled(key, angle):
    return qml.set_shots(qml.QNode(entangled, qml.device("default.qubit", seed=key)), 4000)(angle)


np.testing.assert_allclose(sampled(jax.random.PRNGKey(0), 1.1), np.cos(1.1), atol=0.05)


@qml.qnode(qml.device("default.mixed", wires=1))
def noisy(strength):
    qml.X(0)
    qml.AmplitudeDamping(strength, 0)
    return qml.probs(0), qml.vn_entropy(0)


probabilities, entropy = jax.jit(jax.jacobian(noisy))(0.2)
np.testing.assert_allclose([*probabilities, entropy], [1, -1, np.log(4)])


@qml.qnode(exact)
def driven(strength):
    qml.evolve((lambda p, t: p * t) * qml.X(0))([strength], t=1.0)
    return qml.expval(qml.Z(0))


np.testing.assert_allclose(jax.value_and_grad(driven)(0.8), [np.cos(0.8), -np.sin(0.8)], rtol=1e-5)
print("ok")
