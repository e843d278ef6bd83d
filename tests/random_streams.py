"""What JAX 0.12.2 draws from the key of the seed 42: for each call, the dtype and the values."""

from math import inf

import numpy as np
from ml_dtypes import bfloat16

from pullback import random

# These hold bit for bit.
EXACT = [
    (
        lambda key: random.key_data(random.split(key)),
        "uint32",
        [[1832780943, 270669613], [64467757, 2916123636]],
    ),
    (lambda key: random.key_data(random.split(key, (1, 1))), "uint32", [[[1832780943, 270669613]]]),
    (lambda key: random.key_data(random.fold_in(key, 2**32 - 1)), "uint32", [2398536845, 3890976714]),
    (lambda key: random.key_data(random.fold_in(key, np.int32(-2))), "uint32", [3657962506, 3078979168]),
    (lambda key: random.bits(key), "uint32", 2098992034),
    (lambda key: random.bits(key, (2, 2)), "uint32", [[2098992034, 2919706841], [2646866425, 2409546199]]),
    (lambda key: random.bits(key, (5,), "uint8"), "uint8", [162, 217, 249, 215, 21]),
    (lambda key: random.bits(key, (3,), "uint16"), "uint16", [5026, 12505, 63993]),
    (lambda key: random.bits(key, (3,), num_streams=2)[1], "uint32", [270669613, 2916123636, 255383827]),
    (lambda key: random.bits(key, (3,), "uint8", num_streams=4)[2], "uint8", [241, 172, 32]),
    (lambda key: random.uniform(key, (3,)), "float32", [0.48870957, 0.6797972, 0.6162715]),
    (lambda key: random.uniform(key, (3,), "float16"), "float16", [0.0762, 0.1904, 0.9756]),
    (lambda key: random.uniform(key, (3,), bfloat16), "bfloat16", [0.6328125, 0.84375, 0.96875]),
    (
        lambda key: random.uniform(key, (8,), None, -1.3, 2.9),
        "float32",
        [0.75258017, 1.555148, 1.2883402, 1.0562675, 0.59270734, 1.1606365, -0.9858003, 1.9555601],
    ),
    (
        lambda key: random.uniform(key, (2, 2), None, np.arange(2), 4),
        "float32",
        [[1.9548383, 3.0393915], [2.465086, 2.6830482]],
    ),
    (lambda key: random.randint(key, (6,), -5, 100), "int32", [94, 49, 76, -1, 84, 19]),
    (
        lambda key: random.randint(key, (3,), -(2**31), 2**31 - 1),
        "int32",
        [977810628, 1236381714, -1367112521],
    ),
    (lambda key: random.randint(key, (6,), 0, 256, "uint8"), "uint8", [196, 18, 183, 193, 141, 107]),
    (lambda key: random.randint(key, (6,), -500, 500, "int8"), "int8", [68, -110, 55, 65, 13, -21]),
    (
        lambda key: random.randint(key, (3,), 0, np.uint32(2**31), "int32"),
        "int32",
        [977810628, 1236381714, 780371127],
    ),
    (lambda key: random.randint(key, (3,), np.array([5, 7, 0]), 5), "int32", [5, 7, 1]),
    (lambda key: random.bernoulli(key, 0.6, (6,)), "bool", [True, False, False, True, True, True]),
    (lambda key: random.bernoulli(key, 0.6, (6,), "high"), "bool", [True, False, False, True, True, True]),
    (lambda key: random.rademacher(key, (8,)), "int32", [1, -1, -1, -1, 1, -1, 1, -1]),
    (lambda key: random.geometric(key, 0.1, (6,)), "int32", [7, 4, 5, 6, 8, 6]),
    (
        lambda key: random.categorical(key, np.log([0.2, 0.3, 0.5]), shape=(9,)),
        "int32",
        [2, 2, 2, 2, 0, 0, 1, 2, 1],
    ),
    (lambda key: random.categorical(key, np.zeros((9, 2)), 0, (2, 2)), "int32", [[6, 5], [6, 5]]),
    (lambda key: random.categorical(key, np.zeros(9), shape=(5,), replace=False), "int32", [7, 8, 1, 2, 5]),
    (lambda key: random.binomial(key, 20, 0.3, (5,)), "float32", [5.0, 7.0, 4.0, 5.0, 10.0]),
    (
        lambda key: random.binomial(key, np.array([3, 200, 30, 900]), 0.7),
        "float32",
        [2.0, 134.0, 22.0, 640.0],
    ),
    (
        lambda key: random.multinomial(key, 100, np.array([0.2, 0.3, 0.5]), shape=(2,)),
        "float32",
        [[19.0, 33.0, 48.0], [13.0, 33.0, 54.0]],
    ),
]

# These go through elementary functions, and hold to rounding.
ROUNDED = [
    (lambda key: random.normal(key, (3,)), "float32", [-0.028304616, 0.46713176, 0.29570293]),
    (lambda key: random.normal(key, (3,), "float16"), "float16", [-1.43, -0.8755, 1.975]),
    (
        lambda key: random.normal(key, (2,), "complex64"),
        "complex64",
        [(0.053687464 + 0.42833984j), (-0.34389615 + 0.56500953j)],
    ),
    (lambda key: random.normal(key, (3,), mode="high"), "float32", [2.2804558, -0.46713182, -0.2957032]),
    (lambda key: random.normal(key, (3,), mode="highest"), "float32", [1.4518443, 0.037633546, -0.18693554]),
    (lambda key: random.truncated_normal(key, -1, 2, (3,)), "float32", [0.14770006, 0.56844485, 0.42102548]),
    (
        lambda key: random.truncated_normal(key, 6, inf, (3,), mode="high"),
        "float32",
        [6.0018435, 6.182282, 6.1536574],
    ),
    (
        lambda key: random.truncated_normal(key, -2, 1, (3,), mode="high"),
        "float32",
        [0.9625071, -0.568445, -0.4210258],
    ),
    (lambda key: random.gumbel(key, (3,)), "float32", [0.3340934, 0.95201945, 0.72553056]),
    (lambda key: random.gumbel(key, (3,), mode="high"), "float32", [0.399258, -0.12997562, 0.043095414]),
    (lambda key: random.gumbel(key, (3,), mode="highest"), "float32", [0.5862782, 4.1914816, 0.15822817]),
    (lambda key: random.exponential(key, (3,)), "float32", [0.6708175, 1.1388006, 0.95782]),
    (lambda key: random.cauchy(key, (3,)), "float32", [-0.03548463, 0.6337261, 0.38244057]),
    (lambda key: random.laplace(key, (3,)), "float32", [0.022839652, -0.44565356, -0.2646729]),
    (lambda key: random.logistic(key, (3,)), "float32", [-0.045169413, 0.7528398, 0.47375232]),
    (lambda key: random.maxwell(key, (3,)), "float32", [0.5535824, 0.2932851, 1.7086028]),
    (
        lambda key: random.double_sided_maxwell(key, 1, 2, (3,)),
        "float32",
        [-1.7620432, -0.35137784, 5.4440427],
    ),
    (lambda key: random.lognormal(key, 1.5, (3,)), "float32", [0.9584317, 2.0151582, 1.558236]),
    (lambda key: random.pareto(key, 3.0, (3,)), "float32", [1.2505779, 1.4617001, 1.3761274]),
    (lambda key: random.rayleigh(key, 2.0, (3,)), "float32", [2.3933022, 1.7571814, 1.9678774]),
    (lambda key: random.triangular(key, 0, 2, 3, (3,)), "float32", [1.7123835, 2.0198936, 1.922922]),
    (lambda key: random.wald(key, 0.5, (3,)), "float32", [0.527574, 0.70403767, 0.20668983]),
    (lambda key: random.weibull_min(key, 2, 1.5, (3,)), "float32", [1.5326145, 2.1810308, 1.943357]),
]

# With 64-bit types enabled.
WIDE = [
    (lambda key: random.bits(key, (2,)), "uint64", [7871734211187709741, 276886910877598708]),
    (lambda key: random.uniform(key, (2,)), "float64", [0.4267275666499091, 0.015010069515314584]),
    (lambda key: random.randint(key, (3,), -5, 2**40), "int64", [1035154082982, 739856841403, 138001687722]),
    (lambda key: random.bernoulli(key, 0.5, (6,)), "bool", [True, True, False, False, False, False]),
]

# With jax_threefry_partitionable off.
OLDER_LAYOUT = [
    (
        lambda key: random.key_data(random.split(key)),
        "uint32",
        [[2465931498, 3679230171], [255383827, 267815257]],
    ),
    (lambda key: random.bits(key, (3,)), "uint32", [2465931498, 430176367, 255383827]),
    (lambda key: random.bits(key, (5,), "uint8"), "uint8", [45, 179, 215, 3, 244]),
    (lambda key: random.uniform(key, (3,)), "float32", [0.57414436, 0.100158215, 0.059461117]),
    (lambda key: random.randint(key, (6,), 0, 100), "int32", [12, 43, 69, 29, 84, 26]),
]
