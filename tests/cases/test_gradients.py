"""Derivatives that have come out wrong, zero or NaN where a finite answer exists."""

import numpy as np

import pullback
import pullback.numpy as jnp
import pullback.scipy.special as jsp
from cases.support import check, f32
from pullback import grad, lax, vmap


def test_softplus_family_at_zero_and_far_out():
    x = f32(-300, 0, 300)
    check(vmap(grad(pullback.nn.softplus)), [x], [0, 0.5, 1], atol=1e-6)
    check(vmap(grad(grad(pullback.nn.log_sigmoid))), [x], [0, -0.25, 0], atol=1e-6)


def test_expm1_slope_for_negative_arguments():
    x = f32(-18, -50)
    check(vmap(grad(jnp.expm1)), [x], np.exp(x.astype(np.float64)), rtol=1e-5)


def test_arcsinh_slope_where_the_square_overflows():
    check(vmap(grad(jnp.arcsinh)), [f32(4e24, -1e30)], [2.5e-25, 1e-30], rtol=1e-5)


def test_sinc_slope_near_zero():
    x = f32(0, 1e-6, -3e-4)
    check(vmap(grad(jnp.sinc)), [x], -(np.pi**2) / 3 * x, rtol=1e-4)


def test_ldexp_slope_at_zero():
    check(vmap(grad(lambda a: jnp.ldexp(a, 4))), [f32(0, 3)], [16, 16], rtol=1e-6)


def test_mixed_second_derivatives_of_a_power():
    hessian = pullback.hessian(lambda v: v[0] ** v[1])
    check(hessian, [f32(5, 0)], [[0, 0.2], [0.2, np.log(5) ** 2]], atol=1e-5)


def test_product_with_zero_factors():
    """Dividing the product by each factor does not work here."""
    check(grad(jnp.prod), [f32(2, 0, 5)], [0, 10, 0])
    check(pullback.hessian(jnp.prod), [f32(2, 0, 5)], [[0, 5, 0], [5, 0, 2], [0, 2, 0]])


def test_logsumexp_slope_in_a_zero_weight():
    """In JAX 0.12.2 the derivative is reported as zero wherever a weight is zero."""
    a, b = f32(0, 1, 2), f32(1, 0, 2)
    check(grad(lambda w: jsp.logsumexp(a, b=w)), [b], np.exp(a) / (b @ np.exp(a)), rtol=1e-5)


def test_determinant_slope_when_the_first_column_is_zero():
    """The gradient of det is the cofactor matrix, singular or not.

    In JAX 0.12.2 all zeros unless the zero pivot happens to come last.
    """
    want = np.zeros((4, 4))
    want[0, 0] = 2 * 3 * 4
    check(grad(jnp.linalg.det), [np.diag(f32(0, 2, 3, 4))], want, atol=1e-4)


def test_scatter_max_slope_with_clipped_indices():
    def total(u):
        return f32(1, 10, 100) @ jnp.zeros(3).at[np.array([7, 1])].max(u, mode="clip")

    check(grad(total), [f32(2, -2)], [100, 0])


def test_only_the_surviving_duplicate_update_gets_a_gradient():
    """Which duplicate wins is unspecified, but value and gradient must agree."""
    u = f32(3, 5, 7)
    value, g = pullback.jit(
        pullback.value_and_grad(lambda u: jnp.zeros(4).at[np.array([2, 2, 2])].set(u)[2])
    )(u)
    assert float(value) in (3, 5, 7)
    np.testing.assert_array_equal(g, u == float(value))


def test_custom_vjp_closing_over_a_batched_value():
    def scaled(scale, y):
        @pullback.custom_vjp
        def times(v):
            return scale * v

        times.defvjp(lambda v: (times(v), scale), lambda s, ct: (10 * s * ct,))
        return times(y)

    check(vmap(scaled, (0, None)), [f32(1, 2), 3.0], [3, 6])
    check(vmap(grad(scaled, 1), (0, None)), [f32(1, 2), 3.0], [10, 20])


def test_custom_vjp_rule_survives_scan_and_vmap():
    """The rule differs from the true slope so that losing it shows."""

    @pullback.custom_vjp
    def identity(v):
        return v

    identity.defvjp(lambda v: (v, None), lambda _, ct: (3 * ct,))

    def total(x):
        return lax.scan(lambda c, _: (vmap(identity)(c), None), x, length=2)[0].sum()

    check(grad(total), [f32(1, 2)], [9, 9])


def test_gradient_through_while_loop():
    """JAX refuses this. Three squarings give x**8."""
    got = grad(lambda x: lax.while_loop(lambda c: c < 20, lambda c: c * c, x))(1.5)
    np.testing.assert_allclose(got, 8 * 1.5**7, rtol=1e-6)
