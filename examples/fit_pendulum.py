"""Measures a pendulum's length and friction from noisy recordings of its swing.

`scan` integrates the equation of motion, `vmap` releases the pendulum from several angles, `grad`
differentiates the misfit through the integrator, and `jit` compiles the whole fit into one program.
It is a plain JAX script:

    python -m pullback examples/fit_pendulum.py
"""

import jax
import jax.numpy as jnp
from jax import lax

GRAVITY = 9.81  # m/s²
TIME_STEP = 0.02  # s
SAMPLES = 150
NOISE = 0.05  # rad


def swing(pendulum, release_angle):
    """Return the angle after each time step, by the midpoint method."""

    def acceleration(angle, speed):
        return -GRAVITY / pendulum["length"] * jnp.sin(angle) - pendulum["friction"] * speed

    def step(state, _):
        angle, speed = state
        middle_angle = angle + TIME_STEP / 2 * speed
        middle_speed = speed + TIME_STEP / 2 * acceleration(angle, speed)
        angle = angle + TIME_STEP * middle_speed
        speed = speed + TIME_STEP * acceleration(middle_angle, middle_speed)
        return (angle, speed), angle

    return lax.scan(step, (release_angle, jnp.zeros_like(release_angle)), length=SAMPLES)[1]


swings = jax.vmap(swing, in_axes=(None, 0))


def misfit(pendulum, release_angles, recordings):
    return jnp.mean((swings(pendulum, release_angles) - recordings) ** 2)


@jax.jit
def fit(guess, release_angles, recordings):
    """Descend the misfit's gradient with momentum. Return the pendulum, and the misfit at each step."""

    def descend(state, _):
        pendulum, velocity = state
        error, gradient = jax.value_and_grad(misfit)(pendulum, release_angles, recordings)
        velocity = jax.tree.map(lambda v, g: 0.8 * v - 0.02 * g, velocity, gradient)
        return (jax.tree.map(jnp.add, pendulum, velocity), velocity), error

    (pendulum, _), errors = lax.scan(descend, (guess, jax.tree.map(jnp.zeros_like, guess)), length=200)
    return pendulum, errors


def main():
    truth = {"length": 1.3, "friction": 0.25}
    release_angles = jnp.linspace(0.2, 2.0, 16)
    recordings = swings(truth, release_angles)
    recordings += NOISE * jax.random.normal(jax.random.key(0), recordings.shape)

    guess = {"length": 1.0, "friction": 0.6}
    fitted, errors = fit(guess, release_angles, recordings)

    print(f"{'':10}{'guess':>8}{'fitted':>8}{'true':>8}")
    for name in truth:
        print(f"{name:10}{guess[name]:8.3f}{float(fitted[name]):8.3f}{truth[name]:8.3f}")
    before, after = float(errors[0]) ** 0.5, float(errors[-1]) ** 0.5
    print(f"The rms error fell from {before:.3f} to {after:.3f} rad; the noise is {NOISE:.3f} rad.")


if __name__ == "__main__":
    main()
