"""Programs as people in several fields write them: the third batch of ten."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import digamma, logsumexp


def _normal(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def _uniform(rng, low, high, *shape):
    return rng.uniform(low, high, shape).astype(np.float32)


def shallow_water_f64(rng):
    """A hundred finite-volume steps of a dam break over 2001 cells, each as long as stability allows."""
    gravity, width = 9.81, 0.05

    def advance(state, _):
        water, time = state
        depth, flow = padded = jnp.pad(water, ((0, 0), (1, 1)), mode="edge")
        speed = jnp.abs(flow / depth) + jnp.sqrt(gravity * depth)
        flux = jnp.stack([flow, flow**2 / depth + gravity * depth**2 / 2])
        faces = (flux[:, 1:] + flux[:, :-1] - jnp.maximum(speed[1:], speed[:-1]) * jnp.diff(padded)) / 2
        dt = 0.45 * width / speed.max()
        depth, flow = water - dt / width * jnp.diff(faces)
        friction = gravity * 0.03**2 * jnp.abs(flow) / depth ** (7 / 3)
        return (jnp.stack([depth, flow / (1 + dt * friction)]), time + dt), depth[1020]

    def simulate(depth):
        return lax.scan(advance, (jnp.stack([depth, jnp.zeros_like(depth)]), 0.0), length=100)

    return jax.jit(simulate), (np.where(np.arange(2001) < 1000, 2, 0.7) + rng.normal(0, 0.01, 2001),)


def yield_curve_fit_f64(rng):
    """Fit Nelson-Siegel curves to the prices of 43 bonds on each of 21 days, by damped Gauss-Newton."""
    dates = np.arange(1, 61) / 2

    def prices(curve, cashflows):
        level, slope, bump, log_scale = curve
        x = dates / jnp.exp(log_scale)
        loading = -jnp.expm1(-x) / x
        return cashflows @ jnp.exp(-dates * (level + slope * loading + bump * (loading - jnp.exp(-x))))

    def fit(quotes, cashflows):
        residuals = lambda curve: jnp.log(prices(curve, cashflows) / quotes)

        def improve(_, curve):
            jacobian = jax.jacfwd(residuals)(curve)
            normal = jacobian.T @ jacobian + 1e-2 * jnp.eye(4)
            return curve - jax.scipy.linalg.solve(normal, jacobian.T @ residuals(curve), assume_a="pos")

        curve = lax.fori_loop(0, 8, improve, jnp.array([0.03, -0.01, 0.01, 0.7]))
        return curve, jnp.linalg.norm(residuals(curve))

    maturities = rng.choice(dates, (43, 1))
    cashflows = rng.uniform(0.5, 3, (43, 1)) * (dates <= maturities) + 100 * (dates == maturities)
    yields = 0.04 - 0.02 * np.exp(-dates / 3) + rng.normal(0, 0.002, (21, 1))
    quotes = np.exp(-dates * yields) @ cashflows.T + rng.normal(0, 0.05, (21, 43))
    return jax.jit(jax.vmap(fit, in_axes=(0, None))), (quotes, cashflows)


def quadrotor_sampling_control(rng):
    """One path-integral control update: 333 noisy rollouts of a quadrotor over 35 steps."""
    inertia, dt = np.float32([0.01, 0.01, 0.02]), 0.02
    mixer = np.float32([[0, 0.1, 0, -0.1], [-0.1, 0, 0.1, 0], [0.02, -0.02, 0.02, -0.02]])

    def fly(state, thrusts):
        position, velocity, attitude, spin = state
        w, axis, up = attitude[0], attitude[1:], jnp.array([0.0, 0, 1])
        lift = up + 2 * jnp.cross(axis, jnp.cross(axis, up) + w * up)
        attitude += dt / 2 * jnp.append(-axis @ spin, w * spin + jnp.cross(axis, spin))
        spin += dt * (mixer @ thrusts - jnp.cross(spin, inertia * spin)) / inertia
        velocity += dt * (thrusts.sum() * lift - 9.81 * up)
        return position + dt * velocity, velocity, attitude / jnp.linalg.norm(attitude), spin

    def update(plan, state, goal, seed):
        def step(state, thrusts):
            position, _, _, spin = state = fly(state, thrusts)
            return state, jnp.sum((position - goal) ** 2) + 0.02 * spin @ spin

        tries = jnp.clip(plan + 0.3 * jax.random.normal(jax.random.key(seed), (333, *plan.shape)), 0, 5)
        costs = jax.vmap(lambda thrusts: lax.scan(step, state, thrusts)[1].sum())(tries)
        return jnp.tensordot(jax.nn.softmax(-costs / 2), tries, 1), costs.min()

    state = *(0.1 * _normal(rng, 2, 3)), np.float32([1, 0, 0, 0]), 0.1 * _normal(rng, 3)
    return jax.jit(update), (np.full((35, 4), 2.45, np.float32), state, np.float32([0.5, 0.3, 0.2]), 11)


def epidemic_calibration_grad(rng):
    """Gradient of a Poisson fit to 26 weeks of cases, for an SEIR model of 47 regions and 9 age groups."""

    def loss(params, population, contacts, travel, cases):
        def day(state, rate):
            susceptible, exposed, infectious = state
            pressure = travel @ (infectious / population) @ contacts * jax.nn.sigmoid(params["frailty"])
            infected = -susceptible * jnp.expm1(-rate * pressure)
            onset, recovered = exposed / 3, infectious / params["duration"]
            state = susceptible - infected, exposed + infected - onset, infectious + onset - recovered
            return state, onset.sum(axis=1)

        rates = jnp.exp(jnp.interp(jnp.arange(182.0), jnp.linspace(0, 182, 8), params["log_rates"]))
        seeded = 1e-3 * population
        _, onsets = lax.scan(day, (population - 2 * seeded, seeded, seeded), rates)
        expected = 0.3 * onsets.reshape(26, 7, -1).sum(axis=1) + 1
        return -jax.scipy.stats.poisson.logpmf(cases, expected).mean()

    params = {"frailty": _normal(rng, 9), "log_rates": 0.2 * _normal(rng, 8) - 0.6, "duration": np.array(5.0)}
    contacts = rng.dirichlet(np.ones(9), 9).astype(np.float32)
    travel = (0.9 * np.eye(47) + 0.1 * rng.dirichlet(np.ones(47), 47)).astype(np.float32)
    data = _uniform(rng, 1e3, 2e4, 47, 9), contacts, travel, rng.poisson(200, (26, 47))
    return jax.jit(jax.value_and_grad(loss)), (params, *data)


def topic_model_update(rng):
    """A variational update of 15 topics from 97 documents over a vocabulary of 1201 words."""

    def geometric_mean(concentration):
        return jnp.exp(digamma(concentration) - digamma(concentration.sum(-1, keepdims=True)))

    def update(topics, counts):
        words = geometric_mean(topics)

        def refine(_, mixtures):
            shares = geometric_mean(mixtures)
            return 0.1 + shares * ((counts / (shares @ words + 1e-20)) @ words.T)

        mixtures = lax.fori_loop(0, 12, refine, jnp.ones((len(counts), len(topics))))
        shares = geometric_mean(mixtures)
        fitted = shares @ words + 1e-20
        target = 0.05 + 20 * words * (shares.T @ (counts / fitted))
        perplexity = jnp.exp(-jax.scipy.special.xlogy(counts, fitted).sum() / counts.sum())
        return 0.9 * topics + 0.1 * target, mixtures, perplexity

    topics = (0.3 + rng.gamma(1, 2, (15, 1201))).astype(np.float32)
    return jax.jit(update), (topics, rng.poisson(0.15, (97, 1201)).astype(np.float32))


def structural_similarity_grad(rng):
    """Gradient of the structural similarity of two 75 x 101 pictures, at three scales."""

    def blur(image):
        taps = jnp.exp(-(jnp.arange(-3.0, 4) ** 2) / 4.5)
        taps /= taps.sum()
        rows = jax.scipy.signal.convolve2d(image, taps[None, :], mode="valid")
        return jax.scipy.signal.convolve2d(rows, taps[:, None], mode="valid")

    def halve(image):
        return lax.reduce_window(image, 0.0, lax.add, (2, 2), (2, 2), "VALID") / 4

    def dissimilarity(x, y):
        scores = []
        for _ in range(3):
            mean_x, mean_y = blur(x), blur(y)
            cross, power = mean_x * mean_y, mean_x**2 + mean_y**2
            structure = (2 * (blur(x * y) - cross) + 9e-4) / (blur(x**2 + y**2) - power + 9e-4)
            scores.append(jnp.mean((2 * cross + 1e-4) / (power + 1e-4) * structure))
            x, y = halve(x), halve(y)
        return 1 - jnp.prod(jnp.array(scores) ** jnp.array([0.2, 0.4, 0.4]))

    picture = _uniform(rng, 0, 1, 75, 101)
    return jax.jit(jax.value_and_grad(dissimilarity)), (picture + 0.2 * _normal(rng, 75, 101), picture)


def thin_film_design_grad(rng):
    """Thickness gradient of a 17-layer mirror's reflectance, at 151 wavelengths and 5 angles."""

    def reflectance(thicknesses, indices, wavelength, angle):
        admittance = jnp.sqrt(indices**2 - jnp.sin(angle) ** 2)
        phase = 2 * jnp.pi * admittance * thicknesses / wavelength
        cos, sin = jnp.cos(phase), jnp.sin(phase)
        layers = jnp.moveaxis(jnp.array([[cos, -1j * sin / admittance], [-1j * sin * admittance, cos]]), 2, 0)
        stack, _ = lax.scan(lambda total, layer: (total @ layer, None), jnp.eye(2, dtype=cos.dtype), layers)
        electric, magnetic = stack @ jnp.array([1, jnp.sqrt(1.52**2 - jnp.sin(angle) ** 2)])
        incident = jnp.cos(angle) * electric
        return jnp.abs((incident - magnetic) / (incident + magnetic)) ** 2

    def loss(thicknesses, indices, wavelengths, angles):
        spectrum = jax.vmap(reflectance, (None, None, 0, None))
        spectra = jax.vmap(spectrum, (None, None, None, 0))(thicknesses, indices, wavelengths, angles)
        return jnp.mean((spectra - (wavelengths > 550)) ** 2), spectra

    indices = np.where(np.arange(17) % 2, 1.46, 2.3 + 0.002j).astype(np.complex64)
    light = np.linspace(400, 800, 151, dtype=np.float32), np.linspace(0, 0.7, 5, dtype=np.float32)
    return jax.jit(jax.value_and_grad(loss, has_aux=True)), (_uniform(rng, 60, 120, 17), indices, *light)


def molecule_network_forces(rng):
    """Energies and forces of 11 molecules of up to 21 atoms, from a two-layer continuous-filter network."""

    def energy(positions, elements, params):
        present = elements > 0
        pairs = present[:, None] & present & ~jnp.eye(len(elements), dtype=bool)
        distance = jnp.linalg.norm(jnp.where(pairs[..., None], positions[:, None] - positions, 1), axis=-1)
        basis = jnp.exp(-4 * (distance[..., None] - jnp.linspace(0, 5, 25)) ** 2)
        envelope = jnp.where(pairs & (distance < 5), (jnp.cos(jnp.pi * distance / 5) + 1) / 2, 0)
        features = params["embedding"][elements]
        for layer in params["layers"]:
            filters = jnp.tanh(basis @ layer["filter"]) * envelope[..., None]
            messages = jnp.einsum("ijf,jf->if", filters, features @ layer["send"])
            features += jax.nn.gelu(jax.nn.standardize(messages)) @ layer["mix"]
        return jnp.sum(features @ params["readout"], where=present)

    shapes = {"filter": (25, 48), "send": (48, 48), "mix": (48, 48)}
    layers = [{name: 0.2 * _normal(rng, *shape) for name, shape in shapes.items()} for _ in range(2)]
    params = {"embedding": _normal(rng, 10, 48), "layers": layers, "readout": 0.1 * _normal(rng, 48)}
    elements = rng.integers(1, 10, (11, 21)) * (np.arange(21) < rng.integers(12, 22, (11, 1)))
    predict = jax.vmap(jax.value_and_grad(energy), in_axes=(0, 0, None))
    return jax.jit(predict), (_uniform(rng, 0, 5, 11, 21, 3), elements, params)


def qubit_noise_sweep_f64(rng):
    """Purity and spectrum of 5 qubits after a noisy entangling circuit, for 9 damping strengths."""
    qubits = 5

    def channel(rho, kraus, qubit):
        blocks = rho.reshape(2 * (2**qubit, 2, 2 ** (qubits - qubit - 1)))
        return jnp.einsum("kab,ibjlcm,kdc->iajldm", kraus, blocks, kraus.conj()).reshape(rho.shape)

    def run(damping, angles):
        decay = jnp.array([[[1, 0], [0, jnp.sqrt(1 - damping)]], [[0, jnp.sqrt(damping)], [0, 0]]])
        basis = jnp.arange(2**qubits)
        signs = 1 - 2 * (jnp.bitwise_count(basis & (basis >> 1)).astype(int) % 2)
        rho = jnp.zeros((2**qubits, 2**qubits), complex).at[0, 0].set(1)
        for layer in angles:
            for qubit, (tilt, turn) in enumerate(layer):
                cos, sin, phase = jnp.cos(tilt / 2), jnp.sin(tilt / 2), jnp.exp(1j * turn)
                rho = channel(rho, decay @ jnp.array([[cos, -sin], [phase * sin, phase * cos]]), qubit)
            rho = signs[:, None] * rho * signs
        half = jnp.trace(rho.reshape(4, 8, 4, 8), axis1=1, axis2=3)
        return jnp.trace(rho @ rho).real, jnp.diagonal(rho).real, jnp.linalg.eigvalsh(half)

    sweep = jax.vmap(run, in_axes=(0, None))
    return jax.jit(sweep), (np.linspace(0.01, 0.2, 9), rng.uniform(0, np.pi, (3, qubits, 2)))


def gene_segmentation_posterior(rng):
    """Forward-backward posteriors of a 13-state hidden Markov model on 29 reads of up to 375 bases."""

    def posterior(model, read, length):
        transition, emission = (jax.nn.log_softmax(model[name]) for name in ("transition", "emission"))
        inside = jnp.arange(len(read)) < length
        evidence = jnp.where(inside[:, None], emission[:, read].T, 0)

        def forward(belief, seen):
            belief = logsumexp(belief[:, None] + transition, axis=0) + seen
            total = logsumexp(belief)
            return belief - total, (belief - total, total)

        def backward(future, seen):
            earlier = logsumexp(transition + future + seen, axis=1)
            return earlier - earlier.max(), future

        _, (beliefs, totals) = lax.scan(forward, jnp.full(13, -jnp.log(13.0)), evidence)
        _, futures = lax.scan(backward, jnp.zeros(13), evidence, reverse=True)
        occupancy = jax.nn.softmax(beliefs + futures) * inside[:, None]
        return totals.sum(), occupancy, jnp.zeros((4, 13)).at[read].add(occupancy)

    model = {"transition": _normal(rng, 13, 13) + 3 * np.eye(13, dtype="f4"), "emission": _normal(rng, 13, 4)}
    reads = rng.integers(0, 4, (29, 375)), rng.integers(200, 376, 29)
    return jax.jit(jax.vmap(posterior, in_axes=(None, 0, 0))), (model, *reads)
