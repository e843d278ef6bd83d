"""Programs as people in several fields write them: the second batch of ten."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.ndimage import map_coordinates


def _normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def _uniform(rng, low, high, *shape):
    return rng.uniform(low, high, shape).astype(np.float32)


def lennard_jones_verlet_f64(rng):
    """Ten velocity Verlet steps of 125 atoms in a periodic box, with forces from the energy's gradient."""
    box, dt = 5.75, 0.002

    def energy(positions):
        offsets = positions[:, None] - positions[None]
        offsets -= box * jnp.round(offsets / box)
        squared = jnp.sum(offsets**2, axis=-1) + jnp.eye(len(positions))
        inverse = squared**-3
        taper = jnp.maximum(1 - squared / 2.5**2, 0) ** 2
        return jnp.triu(4 * (inverse**2 - inverse) * taper, 1).sum()

    def simulate(positions, velocities):
        def step(state, _):
            x, v, force = state
            x = x + dt * v + dt**2 / 2 * force
            potential, slope = jax.value_and_grad(energy)(x)
            v = v + dt / 2 * (force - slope)
            return (x, v, -slope), (potential, jnp.mean(v**2))

        return lax.scan(step, (positions, velocities, -jax.grad(energy)(positions)), length=10)

    lattice = 1.15 * np.indices((5, 5, 5)).reshape(3, -1).T
    return jax.jit(simulate), (lattice + rng.normal(0, 0.03, (125, 3)), rng.standard_normal((125, 3)))


def basket_monte_carlo_grad(rng):
    """Price and sensitivities of a smoothed Asian option on 5 correlated assets: 1250 paths, 24 dates."""

    def price(spots, volatilities, correlation, seed):
        dt, rate = 1 / 12, 0.02
        shocks = jax.random.normal(jax.random.key(seed), (1250, 24, 5)) @ jnp.linalg.cholesky(correlation).T
        returns = (rate - volatilities**2 / 2) * dt + volatilities * jnp.sqrt(dt) * shocks
        basket = jnp.mean(spots * jnp.exp(jnp.cumsum(returns, axis=1)), axis=2)
        alive = jnp.prod(jax.nn.sigmoid((160 - basket) / 2), axis=1)
        payoff = jnp.exp(-2 * rate) * alive * jax.nn.softplus(basket.mean(axis=1) - 100)
        return payoff.mean(), payoff.std() / jnp.sqrt(len(payoff))

    correlation = (0.4 + 0.6 * np.eye(5)).astype(np.float32)
    market = _uniform(rng, 90, 110, 5), _uniform(rng, 0.15, 0.35, 5), correlation
    return jax.jit(jax.value_and_grad(price, argnums=(0, 1), has_aux=True)), (*market, 7)


def riccati_tracking_f64(rng):
    """Linearise a vehicle along 101 waypoints, sweep the Riccati equation back, and drive with the gains."""

    def move(state, control):
        _, _, heading, speed, steering = state
        turning = speed * jnp.tan(steering) / 2.7
        rates = jnp.stack([speed * jnp.cos(heading), speed * jnp.sin(heading), turning])
        return state + 0.05 * jnp.concatenate([rates, control])

    def track(start, controls, disturbance):
        _, path = lax.scan(lambda x, u: (move(x, u), x), start, controls)
        jacobians = jax.vmap(jax.jacfwd(move, argnums=(0, 1)))(path, controls)
        q, r = jnp.diag(jnp.array([1, 1, 0.5, 0.1, 0.1])), 0.2 * jnp.eye(2)

        def backward(p, model):
            a, b = model
            gain = jnp.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
            p = q + a.T @ p @ (a - b @ gain)
            return (p + p.T) / 2, gain

        def forward(x, plan):
            waypoint, u, gain = plan
            return move(x, u - gain @ (x - waypoint)), x

        _, gains = lax.scan(backward, 10 * q, jacobians, reverse=True)
        return gains, lax.scan(forward, start + disturbance, (path, controls, gains))[1]

    start = np.array([0, 0, 0.1, 5, 0])
    return jax.jit(track), (start, rng.normal(0, 0.2, (101, 2)), rng.normal(0, 0.05, 5))


def phylogeny_likelihood_grad(rng):
    """Branch-length gradient of Felsenstein's pruning: 23 species, 1503 sites, 4 rate classes."""
    species = 23
    roots, joins = list(range(species)), []
    while len(roots) > 1:
        joins.append([roots.pop(rng.integers(len(roots))) for _ in range(2)])
        roots.append(species + len(joins) - 1)

    def log_likelihood(lengths, rates, alignment):
        decay = jnp.exp(-4 / 3 * jnp.outer(lengths, rates))[..., None, None]
        transitions = decay * jnp.eye(4) + (1 - decay) / 4
        tips = jax.nn.one_hot(alignment, 4)
        partials = [jnp.broadcast_to(tip, (len(rates), *tip.shape)) for tip in tips]
        for children in joins:
            left, right = (jnp.einsum("rij,rsj->rsi", transitions[c], partials[c]) for c in children)
            partials.append(4 * left * right)  # The factor keeps the products clear of underflow.
        return jnp.sum(jnp.log(partials[-1].mean(axis=(0, 2))) - len(joins) * jnp.log(4))

    ancestor = rng.integers(0, 4, 1503)
    alignment = np.where(rng.random((species, 1503)) < 0.2, rng.integers(0, 4, (species, 1503)), ancestor)
    model = _uniform(rng, 0.05, 0.3, 2 * species - 2), np.float32([0.14, 0.48, 1, 2.38])
    return jax.jit(jax.value_and_grad(log_likelihood)), (*model, alignment.astype(np.int8))


def bootstrap_regression(rng):
    """Confidence limits of a ridge regression from 199 resamples of 503 rows and 9 columns."""

    def limits(features, response, seed):
        standard = (features - features.mean(0)) / features.std(0)
        design = jnp.column_stack([jnp.ones(len(response)), standard])

        def refit(key):
            rows = jax.random.randint(key, response.shape, 0, len(response))
            x, y = design[rows], response[rows]
            slopes = jnp.linalg.solve(x.T @ x + 0.1 * jnp.eye(x.shape[1]), x.T @ y)
            return slopes, 1 - jnp.var(y - x @ slopes) / jnp.var(y)

        slopes, explained = jax.vmap(refit)(jax.random.split(jax.random.PRNGKey(seed), 199))
        return jnp.percentile(slopes, jnp.array([2.5, 50, 97.5]), axis=0), explained.mean()

    features = _normal(rng, 503, 9)
    return jax.jit(limits), (features, features @ _normal(rng, 9) + _normal(rng, 503), 3)


def tomography_backprojection(rng):
    """Filtered back-projection of 90 views with 183 detectors onto a 127 x 127 slice."""

    def reconstruct(sinogram, angles):
        detectors = sinogram.shape[1]
        frequency = jnp.fft.rfftfreq(512)
        ramp = 2 * frequency * jnp.sinc(frequency)
        filtered = jnp.fft.irfft(jnp.fft.rfft(sinogram, 512) * ramp)[:, :detectors]
        x, y = jnp.meshgrid(jnp.linspace(-63, 63, 127), jnp.linspace(-63, 63, 127))

        def smear(view, angle):
            position = x * jnp.cos(angle) + y * jnp.sin(angle) + detectors // 2
            return map_coordinates(view, [position], order=1)

        image = jax.vmap(smear)(filtered, jnp.deg2rad(angles)).mean(0) * jnp.pi / 2
        return jnp.where(x**2 + y**2 < 63.3**2, image, 0)

    return jax.jit(reconstruct), (_uniform(rng, 0, 1, 90, 183), np.arange(0, 180, 2, dtype=np.float32))


def qaoa_maxcut_grad(rng):
    """Gradient of the expected cut of an 11-vertex graph after four QAOA layers."""
    qubits = 11

    def expected_cut(angles, edges, weights):
        bits = (jnp.arange(2**qubits)[:, None] >> jnp.arange(qubits)) & 1
        cut = (bits[:, edges[:, 0]] ^ bits[:, edges[:, 1]]) @ weights

        def layer(state, angle):
            state = state * jnp.exp(-1j * angle[0] * cut)
            mixer = jnp.cos(angle[1]) * jnp.eye(2) - 1j * jnp.sin(angle[1]) * jnp.fliplr(jnp.eye(2))
            for qubit in range(qubits):
                state = jnp.einsum("ab,ibj->iaj", mixer, state.reshape(-1, 2, 2**qubit)).ravel()
            return state, None

        state, _ = lax.scan(layer, jnp.full(2**qubits, 2 ** (-qubits / 2), jnp.complex64), angles)
        return jnp.real(jnp.vdot(state, cut * state))

    edges = np.array([(i, (i + hop) % qubits) for i in range(qubits) for hop in (1, 4)])
    problem = _uniform(rng, 0.1, 0.6, 4, 2), edges, _uniform(rng, 0.5, 1.5, len(edges))
    return jax.jit(jax.value_and_grad(expected_cut)), problem


def policy_gradient_update(rng):
    """Advantages of 129 steps in 13 environments, then the gradient of an actor-critic loss."""

    def network(layers, x):
        for w, b in layers[:-1]:
            x = jax.nn.elu(x @ w + b)
        return x @ layers[-1][0] + layers[-1][1]

    def loss(params, observations, actions, rewards, done):
        values = network(params["critic"], observations).squeeze(-1)
        surprise = rewards + 0.99 * values[1:] * ~done - values[:-1]

        def accumulate(later, step):
            advantage = step[0] + 0.94 * jnp.where(step[1], 0, later)
            return advantage, advantage

        _, advantages = lax.scan(accumulate, jnp.zeros(13), (lax.stop_gradient(surprise), done), reverse=True)
        targets = lax.stop_gradient(values[:-1]) + advantages
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        log_policy = jax.nn.log_softmax(network(params["actor"], observations[:-1]))
        taken = jnp.take_along_axis(log_policy, actions[..., None], axis=-1)[..., 0]
        entropy = -jnp.sum(jnp.exp(log_policy) * log_policy, axis=-1)
        return jnp.mean(0.5 * (values[:-1] - targets) ** 2 - taken * advantages - 0.01 * entropy)

    def layers(*sizes):
        return [(_normal(rng, m, n) / m**0.5, 0.1 * _normal(rng, n)) for m, n in zip(sizes, sizes[1:])]

    params = {"actor": layers(17, 50, 50, 6), "critic": layers(17, 50, 50, 1)}
    rollout = _normal(rng, 130, 13, 17), rng.integers(0, 6, (129, 13)), _normal(rng, 129, 13)
    return jax.jit(jax.value_and_grad(loss)), (params, *rollout, rng.random((129, 13)) < 0.03)


def seismic_inversion_grad(rng):
    """Velocity gradient of a waveform misfit: 120 acoustic steps on a 71 x 101 grid, recomputed backward."""

    def laplacian(u):
        p = jnp.pad(u, 2)
        near = p[1:-3, 2:-2] + p[3:-1, 2:-2] + p[2:-2, 1:-3] + p[2:-2, 3:-1]
        far = p[:-4, 2:-2] + p[4:, 2:-2] + p[2:-2, :-4] + p[2:-2, 4:]
        return 4 / 3 * near - far / 12 - 5 * u

    def misfit(velocity, recorded):
        phase = (jnp.pi * (jnp.arange(len(recorded)) - 20) / 18) ** 2
        sponge = jnp.outer(jnp.hanning(73)[1:-1], jnp.hanning(103)[1:-1]) ** 0.01

        @jax.checkpoint
        def step(fields, source):
            before, now = fields
            after = (2 * now - before + (0.2 * velocity) ** 2 * laplacian(now)).at[12, 50].add(source)
            return (sponge * now, sponge * after), after[8, 5:-5:3]

        still = jnp.zeros_like(velocity)
        _, traces = lax.scan(step, (still, still), (1 - 2 * phase) * jnp.exp(-phase))
        return 0.5 * jnp.sum((traces - recorded) ** 2)

    velocity = np.linspace(1.5, 2.5, 71, dtype=np.float32)[:, None] + 0.03 * _normal(rng, 71, 101)
    return jax.jit(jax.value_and_grad(misfit)), (velocity, 0.01 * _normal(rng, 120, 31))


def savings_value_iteration_f64(rng):
    """A household's savings problem on 151 asset levels and 7 incomes: 40 Bellman updates."""

    def solve(assets, incomes, transition, interest, aversion):
        consumption = (1 + interest) * assets[:, None, None] + incomes[None, :, None] - assets
        utility = jnp.where(consumption > 0, consumption ** (1 - aversion) / (1 - aversion), -jnp.inf)

        def choices(value):
            return utility + 0.95 * (transition @ value.T)

        value = lax.fori_loop(0, 40, lambda _, v: choices(v).max(axis=-1), jnp.zeros(utility.shape[:2]))
        return value, assets[jnp.argmax(choices(value), axis=-1)]

    transition = 0.7 * np.eye(7) + 0.3 * rng.dirichlet(np.ones(7), 7)
    grids = 20 * np.linspace(0, 1, 151) ** 2, np.exp(np.linspace(-0.8, 0.8, 7))
    return jax.jit(solve), (*grids, transition, 0.03, 2.5)
