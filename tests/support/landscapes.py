"""Test functions on the unit cube, and their total Sobol indices to within a small Monte Carlo error."""

import functools

import numpy as np
from scipy.stats import qmc, rankdata

PARAMETER_COUNT = 10
NOISE_TYPES = ("none", "gaussian", "heavy")


def _draw_tents(rng):
    peaks = rng.uniform(0.1, 0.9, PARAMETER_COUNT)
    return lambda x: -np.abs(x - peaks)


def _draw_weights(rng):
    return rng.permutation(np.arange(1.0, PARAMETER_COUNT + 1))


def _build_additive(rng):
    tents, weights = _draw_tents(rng), _draw_weights(rng)
    return lambda x: tents(x) @ weights


def _build_monotone(rng):
    powers, weights = (
        np.exp(rng.uniform(-1, 1.2, PARAMETER_COUNT)),
        _draw_weights(rng) * rng.choice([-1, 1], PARAMETER_COUNT),
    )
    return lambda x: x**powers @ weights


def _build_curved(rng):
    cycles, phases, weights = rng.uniform(0.4, 2, PARAMETER_COUNT), rng.random(PARAMETER_COUNT), _draw_weights(rng)
    return lambda x: np.sin(2 * np.pi * (cycles * x + phases)) @ weights


def _build_multiplicative(rng):
    tents, weights = _draw_tents(rng), _draw_weights(rng)
    return lambda x: np.prod(1 + tents(x) * weights / 11, axis=1)


def _build_hierarchical(rng):
    """Three switches, each of which turns two other parameters on."""
    tents, weights, order = _draw_tents(rng), _draw_weights(rng), rng.permutation(PARAMETER_COUNT)
    thresholds = rng.uniform(0.3, 0.7, 3)

    def evaluate_units(x):
        terms = (0.3 + tents(x[:, order])) * weights
        switched = terms[:, 3:9].reshape(-1, 3, 2).sum(2) * (x[:, order[:3]] > thresholds)
        return switched.sum(1) + terms[:, 9]

    return evaluate_units


def _build_sparse(rng):
    peaks, weights = (
        rng.uniform(0.1, 0.9, PARAMETER_COUNT),
        rng.permutation([8.0, 4, 2, 1] + [0] * (PARAMETER_COUNT - 4)),
    )
    return lambda x: -((x - peaks) ** 2) @ weights


# Each entry builds a random function of PARAMETER_COUNT parameters from a NumPy generator.
LANDSCAPES = {
    "additive": _build_additive,
    "monotone": _build_monotone,
    "curved": _build_curved,
    "multiplicative": _build_multiplicative,
    "hierarchical": _build_hierarchical,
    "sparse": _build_sparse,
}


def estimate_total_indices(landscape, rng, sample_count=40_000):
    """Return the total Sobol indices of `landscape` by Jansen's estimator, and its standard deviation."""
    base, other = rng.random((2, sample_count, PARAMETER_COUNT))
    values = landscape(base)
    swapped = (
        landscape(np.where(np.arange(PARAMETER_COUNT) == index, other, base)) for index in range(PARAMETER_COUNT)
    )
    return np.array([np.mean((values - resampled) ** 2) / 2 for resampled in swapped]) / values.var(), values.std()


def add_noise(landscape, noise, signal, rng):
    """Return `landscape` plus `noise`: none, gaussian (2 times `signal`) or heavy (Student's t(2) times `signal`)."""
    draw = {"none": np.zeros, "gaussian": lambda n: 2 * rng.standard_normal(n), "heavy": lambda n: rng.standard_t(2, n)}
    return lambda x: landscape(x) + signal * draw[noise](len(x))


def compute_rank_error(expected, estimate):
    """Return 1 minus Spearman's correlation. Ties in `expected` take the order of `estimate`."""
    estimated = rankdata(estimate, method="ordinal")
    true = np.argsort(np.lexsort((estimated, expected.round(9))))
    return 1 - np.corrcoef(true, estimated)[0, 1]


def build_case(kind, noise, seed):
    """Return a landscape of `kind` from `seed`, its version with `noise`, its indices and its standard deviation."""
    rng = np.random.default_rng([seed, list(LANDSCAPES).index(kind)])
    landscape = LANDSCAPES[kind](rng)
    expected, signal = estimate_total_indices(landscape, rng)
    return landscape, add_noise(landscape, noise, signal, rng), expected, signal


def _scale_units(x, bounds):
    low, high = np.array(bounds, float).T
    return (low + x[:, : len(low)] * (high - low)).T


def _evaluate_ishigami(x, a=7, b=0.1):
    first, second, third = _scale_units(x, [(-np.pi, np.pi)] * 3)
    return np.sin(first) * (1 + b * third**4) + a * np.sin(second) ** 2


def _evaluate_sobol_g(x, a):
    return np.prod((np.abs(4 * x - 2) + a) / (1 + np.array(a)), axis=1)


def _evaluate_borehole(x):
    bounds = [(0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110), (63.1, 116), (700, 820), (1120, 1680)]
    rw, r, tu, hu, tl, hl, length, kw = _scale_units(x, [*bounds, (9855, 12045)])
    log_ratio = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (log_ratio * (1 + 2 * length * tu / (log_ratio * rw**2 * kw) + tu / tl))


def _evaluate_piston(x):
    bounds = [(30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)]
    mass, area, v0, k, p0, ta, t0 = _scale_units(x, bounds)
    force = p0 * area + 19.62 * mass - k * v0 / area
    volume = area / (2 * k) * (np.sqrt(force**2 + 4 * k * p0 * v0 * ta / t0) - force)
    return 2 * np.pi * np.sqrt(mass / (k + area**2 * p0 * v0 * ta / (t0 * volume**2)))


def _evaluate_friedman(x):
    return 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]


def _evaluate_rosenbrock(x):
    z = 4 * x - 2
    return (100 * (z[:, 1:] - z[:, :-1] ** 2) ** 2 + (1 - z[:, :-1]) ** 2).sum(1)


def _evaluate_branin(x):
    u, v = _scale_units(x, [(-5, 10), (0, 15)])
    return (v - 5.1 * u**2 / (4 * np.pi**2) + 5 * u / np.pi - 6) ** 2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(u) + 10


# Each entry is a function on the unit cube, its parameter count, and 1 to maximize or -1 to minimize it.
LISTED_FUNCTIONS = {
    "cliff": (lambda x: x[:, 0] + 10 * (x[:, 1] > 0.8), 2, -1),
    "decay threshold": (lambda x: np.where(10 ** (6 * x[:, 0] - 6) > 0.25, 0.1, 0.9 + 0.04 * x[:, 1]), 2, 1),
    "steep tail": (lambda x: x[:, 0] + 10 * x[:, 1] ** 20, 2, -1),
    "Ishigami": (_evaluate_ishigami, 3, 1),
    "Sobol G": (lambda x: _evaluate_sobol_g(x, [0, 1, 4.5, 9, 99, 99, 99, 99]), 8, 1),
}
# The estimator's constants were set on these and on the listed functions.
TUNING_FUNCTIONS = {
    "Sobol G, minimized": (lambda x: _evaluate_sobol_g(x, [0, 0.5, 3, 9, 99, 99]), 6, -1),
    "Friedman": (_evaluate_friedman, 10, 1),
    "borehole": (_evaluate_borehole, 8, -1),
    "corner": (lambda x: x[:, 2] + 0.5 * x[:, 3] + 4 * (x[:, 0] > 0.6) * (x[:, 1] > 0.7), 5, -1),
    "triple product": (lambda x: 8 * np.prod(x[:, :3] - 0.5, axis=1) + 0.3 * x[:, 3], 6, 1),
    "minimum": (lambda x: (x[:, :4] * [1, 1.5, 2, 3]).min(1), 6, 1),
    "Gaussian peak": (lambda x: np.exp(-(((x - 0.4) * [4, 3, 2, 1, 0.5]) ** 2).sum(1)), 5, 1),
    "diagonal cliff": (lambda x: 3 * (x[:, 0] + 0.6 * x[:, 1] > 1.1) + (x[:, 2] - 0.4) ** 2, 4, -1),
    "exponential": (lambda x: np.exp(x @ [3, 2, 1, 0.5, 0.2, 0]), 6, -1),
    "Rosenbrock": (_evaluate_rosenbrock, 4, -1),
    "Bratley": (lambda x: np.cumprod(-x, axis=1).sum(1), 8, 1),
    "divergence": (lambda x: np.where(x[:, 0] > 0.85, 5, (x[:, 0] - 0.7) ** 2 + x[:, 1] * x[:, 2]), 8, -1),
}
# These took no part in the tuning.
HELD_OUT_FUNCTIONS = {
    "piston": (_evaluate_piston, 7, -1),
    "Branin": (_evaluate_branin, 4, -1),
    "Ishigami variant": (lambda x: _evaluate_ishigami(x, 5, 0.25), 6, -1),
    "four-way product": (lambda x: np.prod(2 * x[:, :4], axis=1), 6, 1),
    "oscillatory": (lambda x: np.cos(1 + x @ [4, 3, 2, 1, 0.5, 0]), 6, 1),
    "switch": (lambda x: np.where(x[:, 0] > 0.35, np.sin(5 * x[:, 1]), 2 * x[:, 2] ** 2) + 0.3 * x[:, 3], 6, 1),
    "staircase": (lambda x: np.floor(4 * x[:, 0]) * (1 + x[:, 1]) + 3 * np.exp(-15 * x[:, 2]), 5, 1),
    "corner peak": (lambda x: (1 + x @ [0.8, 0.6, 0.4, 0.2, 0.1, 0.05]) ** -7, 6, 1),
    "maximum of two": (lambda x: np.maximum(x[:, 0] * x[:, 1], x[:, 2] ** 3) + 0.1 * x[:, 3], 7, -1),
}
FUNCTIONS = LISTED_FUNCTIONS | TUNING_FUNCTIONS | HELD_OUT_FUNCTIONS


@functools.cache
def compute_true_effects(name):
    """Return the root of each parameter's total variance for FUNCTIONS[name], and the function's standard deviation."""
    function, count, _ = FUNCTIONS[name]
    base, other = np.hsplit(qmc.Sobol(2 * count, rng=1).random(2**16), 2)
    values = function(base)
    swapped = (function(np.where(np.arange(count) == column, other, base)) for column in range(count))
    return np.sqrt([np.mean((values - resampled) ** 2) / 2 for resampled in swapped]), values.std()


def build_noisy_function(name, noise, seed):
    """Return FUNCTIONS[name] plus Gaussian noise of `noise` times its standard deviation, drawn from `seed`."""
    function, scale = FUNCTIONS[name][0], noise * compute_true_effects(name)[1]
    rng = np.random.default_rng([seed, list(FUNCTIONS).index(name)])
    return lambda x: function(x) + scale * rng.standard_normal(len(x))
