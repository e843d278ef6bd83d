"""Programs as people in several fields write them: the first batch of ten."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln, logsumexp
from jax.scipy.stats import norm


def _normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def _uniform(rng, low, high, *shape):
    return rng.uniform(low, high, shape).astype(np.float32)


def option_greeks_f64(rng):
    """Black-Scholes price, delta, vega, theta and gamma of 50021 calls and puts."""

    def price(spot, volatility, expiry, strike, is_call, rate=0.03):
        spread = volatility * jnp.sqrt(expiry)
        d1 = (jnp.log(spot / strike) + rate * expiry) / spread + spread / 2
        discounted = strike * jnp.exp(-rate * expiry)
        call = spot * norm.cdf(d1) - discounted * norm.cdf(d1 - spread)
        return jnp.where(is_call, call, call - spot + discounted)

    def greeks(*option):
        value, (delta, vega, decay) = jax.value_and_grad(price, argnums=(0, 1, 2))(*option)
        gamma = jax.grad(jax.grad(price))(*option)
        return {"price": value, "delta": delta, "vega": vega, "theta": -decay, "gamma": gamma}

    ranges = [(80, 120), (0.1, 0.5), (0.1, 3), (70, 130)]
    book = [rng.uniform(low, high, 50021) for low, high in ranges]
    return jax.jit(jax.vmap(greeks)), (*book, rng.random(50021) < 0.5)


def lattice_boltzmann(rng):
    """Twenty D2Q9 steps of a flow past a cylinder on a 151 x 67 lattice."""
    directions = np.array([(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)])
    weights = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, np.float32)
    opposite = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])
    velocities = directions.astype(np.float32)

    def equilibrium(density, u):
        along = jnp.einsum("qd,xyd->xyq", velocities, u)
        speed = jnp.sum(u**2, axis=-1, keepdims=True)
        return weights * density[..., None] * (1 + 3 * along + 4.5 * along**2 - 1.5 * speed)

    def simulate(u, obstacle):
        def step(_, f):
            density = f.sum(-1)
            relaxed = f - 1.2 * (f - equilibrium(density, f @ velocities / density[..., None]))
            f = jnp.where(obstacle[..., None], f[..., opposite], relaxed)
            return jnp.stack([jnp.roll(f[..., q], tuple(d), (0, 1)) for q, d in enumerate(directions)], -1)

        f = lax.fori_loop(0, 20, step, equilibrium(jnp.ones(obstacle.shape), u))
        return f.sum(-1), f @ velocities

    x, y = np.ogrid[:151, :67]
    inflow = np.float32([0.05, 0]) + 0.002 * _normal(rng, 151, 67, 2)
    return jax.jit(simulate), (inflow, (x - 40) ** 2 + (y - 33) ** 2 < 81)


def gaussian_mixture_em(rng):
    """Eight EM iterations for 7 Gaussians with full covariances on 3001 points in 5 dimensions."""

    def fit(points, means):
        count, size = means.shape

        def log_density(mean, covariance):
            factor = jnp.linalg.cholesky(covariance)
            whitened = jax.scipy.linalg.solve_triangular(factor, (points - mean).T, lower=True)
            constant = jnp.log(jnp.diag(factor)).sum() + size / 2 * jnp.log(2 * jnp.pi)
            return -0.5 * jnp.sum(whitened**2, axis=0) - constant

        def iterate(model, _):
            shares, means, covariances = model
            joint = jax.vmap(log_density, out_axes=1)(means, covariances) + jnp.log(shares)
            evidence = logsumexp(joint, axis=1, keepdims=True)
            membership = jnp.exp(joint - evidence)
            mass = membership.sum(0)
            means = membership.T @ points / mass[:, None]
            centred = points[:, None] - means
            scatter = jnp.einsum("nk,nki,nkj->kij", membership, centred, centred) / mass[:, None, None]
            return (mass / len(points), means, scatter + 1e-3 * jnp.eye(size)), evidence.mean()

        start = jnp.full(count, 1 / count), means, jnp.tile(jnp.eye(size), (count, 1, 1))
        return lax.scan(iterate, start, length=8)

    centres = 2 * _normal(rng, 7, 5)
    points = centres[rng.integers(0, 7, 3001)] + _normal(rng, 3001, 5)
    return jax.jit(fit), (points, centres + 0.5 * _normal(rng, 7, 5))


def cartpole_shooting_grad(rng):
    """Gradient of a control cost over 60 forces, for a crane that starts from each of 37 states."""

    def dynamics(state, force):
        _, angle, speed, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (force + 0.2 * sin * (0.5 * spin**2 + 9.81 * cos)) / (1 + 0.2 * sin**2)
        return jnp.array([speed, spin, push, -(push * cos + 9.81 * sin) / 0.5 - 0.1 * spin])

    def cost(forces, state, penalty):
        def step(state, force):
            middle = state + 0.01 * dynamics(state, force)
            state = state + 0.02 * dynamics(middle, force)
            return state, state @ penalty @ state + 0.01 * force**2

        last, costs = lax.scan(step, state, 5 * jnp.tanh(forces))
        return costs.sum() + 10 * last @ last

    plan = jax.vmap(jax.value_and_grad(cost), in_axes=(0, 0, None))
    penalty = np.diag(np.float32([1, 5, 0.1, 0.1]))
    return jax.jit(plan), (0.3 * _normal(rng, 37, 60), 0.3 * _normal(rng, 37, 4), penalty)


def hodgkin_huxley_population(rng):
    """Mean voltage of 301 Hodgkin-Huxley neurons under weak currents, over 500 steps."""

    def gate(x, opening, closing, dt):
        settled = opening / (opening + closing)
        return settled + (x - settled) * jnp.exp(-dt * (opening + closing))

    def simulate(bias, stimulus, dt=0.025):
        def step(cell, current):
            v, m, h, n = cell
            m = gate(m, -0.1 * (v + 40) / jnp.expm1(-(v + 40) / 10), 4 * jnp.exp(-(v + 65) / 18), dt)
            h = gate(h, 0.07 * jnp.exp(-(v + 65) / 20), jax.nn.sigmoid((v + 35) / 10), dt)
            n = gate(n, -0.01 * (v + 55) / jnp.expm1(-(v + 55) / 10), 0.125 * jnp.exp(-(v + 65) / 80), dt)
            ionic = 120 * m**3 * h * (v - 50) + 36 * n**4 * (v + 77) + 0.3 * (v + 54.4)
            v = v + dt * (bias + current - ionic + 0.05 * (v.mean() - v))
            return (v, m, h, n), v.mean()

        rest = tuple(jnp.full_like(bias, value) for value in (-65, 0.053, 0.596, 0.318))
        return lax.scan(step, rest, stimulus)

    return jax.jit(simulate), (_uniform(rng, -1, 1, 301), 0.5 * _normal(rng, 500))


def bilateral_filter(rng):
    """Edge-preserving smoothing of a 161 x 241 colour photograph over a 5 x 5 window."""

    def smooth(photograph):
        image = (photograph.astype(jnp.float32) / 255) ** 2.2
        height, width, _ = image.shape
        padded = jnp.pad(image, ((2, 2), (2, 2), (0, 0)), mode="reflect")
        total, weights = 0.0, 0.0
        for i in range(5):
            for j in range(5):
                neighbour = padded[i : i + height, j : j + width]
                contrast = jnp.sum((neighbour - image) ** 2, axis=-1, keepdims=True)
                weight = jnp.exp(-((i - 2) ** 2 + (j - 2) ** 2) / 4.5 - contrast / 0.08)
                total, weights = total + weight * neighbour, weights + weight
        return jnp.clip(total / weights, 0, 1) ** (1 / 2.2)

    return jax.jit(smooth), (rng.integers(0, 256, (161, 241, 3), dtype=np.uint8),)


def lindblad_cavity_f64(rng):
    """The photon number of a driven, leaking Kerr cavity: 150 Heun steps of a 19-level density matrix."""

    def evolve(drive, detuning, dt=0.004):
        lower = jnp.diag(jnp.sqrt(jnp.arange(1.0, 19)), 1).astype(complex)
        number = lower.conj().T @ lower

        def change(rho, amplitude):
            h = detuning * number + 0.02 * number @ number + amplitude * lower.T + amplitude.conj() * lower
            loss = lower @ rho @ lower.conj().T - 0.5 * (number @ rho + rho @ number)
            return -1j * (h @ rho - rho @ h) + 0.3 * loss

        def step(rho, amplitude):
            slope = change(rho, amplitude)
            rho = rho + dt / 2 * (slope + change(rho + dt * slope, amplitude))
            return rho, jnp.trace(number @ rho).real

        return lax.scan(step, jnp.zeros((19, 19), complex).at[0, 0].set(1), drive)

    return jax.jit(evolve), (2 + rng.standard_normal(150) + 1j * rng.standard_normal(150), 0.7)


def variational_autoencoder_step(rng):
    """A momentum step of a 196-100-10 variational autoencoder on a batch of 100 binary images."""

    def dense(layer, x):
        return x @ layer["w"] + layer["b"]

    def loss(params, images, key):
        hidden = jax.nn.softplus(dense(params["encode"], images))
        mean, log_variance = jnp.split(dense(params["latent"], hidden), 2, axis=-1)
        z = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        logits = dense(params["pixels"], jax.nn.silu(dense(params["decode"], z)))
        fit = images * jax.nn.log_sigmoid(logits) + (1 - images) * jax.nn.log_sigmoid(-logits)
        divergence = 0.5 * jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1)
        return (divergence - fit.sum()) / len(images)

    def step(params, velocity, images, iteration):
        key = jax.random.fold_in(jax.random.key(0), iteration)
        value, grads = jax.value_and_grad(loss)(params, images, key)
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, grads)
        return jax.tree.map(lambda p, v: p - 0.01 * v, params, velocity), velocity, value

    sizes = {"encode": (196, 100), "latent": (100, 20), "decode": (10, 100), "pixels": (100, 196)}
    params = {k: {"w": 0.05 * _normal(rng, *s), "b": 0.05 * _normal(rng, s[1])} for k, s in sizes.items()}
    images = (rng.random((100, 196)) < 0.3).astype(np.float32)
    return jax.jit(step), (params, jax.tree.map(np.zeros_like, params), images, 17)


def hierarchical_counts_grad_f64(rng):
    """Log density and gradient of a negative binomial regression: 12573 counts in 85 groups."""

    def log_density(params, covariates, group, counts):
        scale, shape = jnp.exp(params["log_scale"]), jnp.exp(params["log_shape"])
        mean = jnp.exp(covariates @ params["slopes"] + scale * params["effects"][group])
        likelihood = gammaln(counts + shape) - gammaln(shape) - gammaln(counts + 1)
        likelihood += counts * jnp.log(mean / (mean + shape)) - shape * jnp.log1p(mean / shape)
        prior = norm.logpdf(params["effects"]).sum() + norm.logpdf(params["slopes"], 0, 2.5).sum()
        return likelihood.sum() + prior - jnp.log1p(scale**2) + params["log_scale"] - 0.1 * shape

    params = {
        "slopes": 0.2 * rng.standard_normal(6),
        "effects": rng.standard_normal(85),
        "log_scale": np.array(-0.5),
        "log_shape": np.array(1.1),
    }
    data = rng.standard_normal((12573, 6)), rng.integers(0, 85, 12573), rng.poisson(3, 12573)
    return jax.jit(jax.value_and_grad(log_density)), (params, *data)


def sinkhorn_transport(rng):
    """Entropic transport between clouds of 311 and 457 points, iterated until the marginals fit."""

    def transport(source, target, blur=0.25):
        cost = jnp.sum((source[:, None] - target[None]) ** 2, axis=-1)
        rows, columns = cost.shape

        def iterate(state):
            f, g, _ = state
            new = -blur * jax.nn.logsumexp((g - cost) / blur - jnp.log(columns), axis=1)
            g = -blur * jax.nn.logsumexp((new[:, None] - cost) / blur - jnp.log(rows), axis=0)
            return new, g, jnp.abs(new - f).max()

        start = jnp.zeros(rows), jnp.zeros(columns), jnp.inf
        f, g, _ = lax.while_loop(lambda state: state[2] > 2e-5, iterate, start)
        plan = jnp.exp((f[:, None] + g - cost) / blur) / cost.size
        return jnp.vdot(plan, cost), rows * plan @ target

    return jax.jit(transport), (_uniform(rng, -1, 1, 311, 3), _uniform(rng, -0.8, 1.2, 457, 3))
