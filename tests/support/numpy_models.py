"""Reference implementations of the games in NumPy: one run at a time, vectorized over the agents.

They share no code with the package, so they serve as an independent check and as a speed baseline.
"""

import random

import numpy as np

F32 = np.float32


def _grow_holme_kim(agents, degree, seed):
    draw_uniform, adjacency, endpoints = random.Random(seed).random, [[]], [0]
    for new_agent in range(1, agents):
        edge_count, targets, neighbors = min(new_agent, int(degree / 2 + draw_uniform())), set(), None
        while len(targets) < edge_count:
            source = neighbors if neighbors and draw_uniform() < 0.8 else endpoints
            target = source[int(draw_uniform() * len(source))]
            targets.add(target)
            neighbors = adjacency[target] if source is endpoints else neighbors
        adjacency.append(list(targets))
        for target in targets:
            adjacency[target].append(new_agent)
            endpoints += [target, new_agent]
    return adjacency


def simulate_economy(
    seed, agents=200, nonviable=2, vulnerability=1.0, habits=(12, 0.04, 0.045, 0.7, 0.65, 0.8), cycles=500
):
    """Return the discounted mean log welfare of the six-parameter model. `habits` is (k, f, sigma, g, w, h)."""
    k, f, sigma, g, w, h = habits
    rng, adjacency = np.random.default_rng(seed), _grow_holme_kim(agents, k, seed)
    degrees = np.array([len(neighbors) for neighbors in adjacency])
    # The agents are permuted so that ties do not favor the hubs.
    permutation = rng.permutation(agents)
    inverse_permutation = np.argsort(permutation)
    degrees, peers = (
        degrees[inverse_permutation],
        permutation[np.concatenate([adjacency[old] for old in inverse_permutation])],
    )
    shift = agents.bit_length()
    owner_bits, offsets = np.repeat(np.arange(agents, dtype=np.int32) << shift, degrees), np.cumsum(degrees) - degrees
    candidate_counts = np.ceil((1 - h) * degrees - 1e-9).clip(1)
    ceilings = np.array([1.2, 2.0, *[0.2] * nonviable], F32)
    gaps = ceilings - np.array([1.0, 0.4, *[0.1] * nonviable], F32)
    shares = rng.random((agents, nonviable + 3), F32) * np.array([1, 1, *[0.005] * (nonviable + 1)], F32)
    shares /= shares.sum(1)[:, None]
    capital, experience, gas = np.zeros((agents, nonviable + 2), F32), np.zeros(nonviable + 2, F32), 0.0
    capital[:, 0] = 1
    log_welfare, ranks, indices = [], np.empty(agents, np.int32), np.arange(agents, dtype=np.int32)
    for cycle in range(50 + cycles):
        income = (capital @ (ceilings - gaps / (1 + experience))) ** F32(0.7) / F32(1 + vulnerability * gas * gas)
        investment = shares[:, 1:] * income[:, None]
        capital *= F32(0.7)
        capital += investment
        mean_investment = income @ shares[:, 1:] / agents
        experience += mean_investment
        gas += 0.02 * (float(mean_investment[0]) - gas)
        if cycle >= 50:
            consumed = np.maximum(shares[:, 0] * income, F32(0.001))
            log_welfare.append(np.log(consumed).mean())
            order = np.argsort(-consumed)
            ranks[order] = indices
            edges = np.sort(owner_bits | ranks.take(peers))
            model_draws, imitation_draws, innovation_draws = rng.random((3, agents))
            role_models = order[edges[offsets + (model_draws * candidate_counts).astype(int)] & (1 << shift) - 1]
            shares += (shares.take(role_models, 0) - shares) * ((imitation_draws < g) * F32(w))[:, None]
            innovators = np.nonzero(innovation_draws < f)[0]
            mutated = (
                shares[innovators] + F32(sigma) * rng.standard_normal((len(innovators), nonviable + 3), F32)
            ).clip(0)
            sums = mutated.sum(1)
            shares[innovators[sums > 0]] = mutated[sums > 0] / sums[sums > 0, None]
    return float(np.array(log_welfare) @ 0.97 ** np.arange(cycles))


def simulate_minority(seed, agents=101, memory=6, steps=6000):
    """Return the volatility of the Minority Game over the second half of `steps`."""
    rng = np.random.default_rng(seed)
    tables = rng.integers(0, 2, (2**memory, 2, agents), dtype=np.int8) * 2 - 1
    scores, history_index, sums = np.zeros((2, agents), F32), int(rng.integers(2**memory)), np.empty(steps)
    for step in range(steps):
        actions = tables[history_index]
        second = scores[1] - scores[0] + rng.random(agents, F32) > 0.5
        sums[step] = total = np.where(second, actions[1], actions[0]).sum()
        scores -= actions * F32(np.sign(total))
        history_index = (2 * history_index + int(total < 0)) % 2**memory
    return np.mean(sums[steps // 2 :] ** 2) / agents


def _simulate_attendance(rng, agents, memory, windows, weeks, compute_forecasts):
    """Return the (weeks,) attendance. `compute_forecasts` maps the latest windows and their outcomes to forecasts."""
    initial_length = memory + windows
    history = np.concatenate([rng.integers(0, agents + 1, initial_length), np.zeros(weeks)]).astype(F32)
    history_windows = np.lib.stride_tricks.sliding_window_view(history, memory)
    for week in range(initial_length, initial_length + weeks):
        expected = compute_forecasts(
            history_windows[week - initial_length : week - memory + 1], history[week - windows : week]
        )
        history[week] = np.count_nonzero(expected <= 0.6 * agents + 1e-4)
    return history[initial_length:]


def simulate_arthur(seed, agents=100, weeks=500, held=12, memory=12):
    """Return the (weeks,) El Farol attendance when each agent has `held` fixed rules."""
    rng = np.random.default_rng(seed)
    slopes, constants = [np.zeros(memory)] * 5, [agents * share for share in (0.1, 0.3, 0.5, 0.7, 0.9)]
    for span in range(1, memory + 1):
        last = np.eye(memory)[-span:]
        slopes, constants = [*slopes, last[0], -last[0]], [*constants, 0, agents]
        if span > 1:
            slope, intercept = np.polyfit(np.arange(span), last, 1)
            slopes, constants = [*slopes, last.mean(0), intercept + span * slope], [*constants, 0, 0]
    slopes, constants = np.array(slopes).T, np.array(constants)
    held_rules, agent_indices = rng.random((agents, len(constants))).argsort(1)[:, :held], np.arange(agents)

    def compute_forecasts(inputs, outcomes):
        predictions = (inputs @ slopes + constants).clip(0, agents)
        errors = ((predictions[:-1] - outcomes[:, None]) ** 2).sum(0)
        return predictions[-1][held_rules[agent_indices, errors[held_rules].argmin(1)]]

    return _simulate_attendance(rng, agents, memory, 10, weeks, compute_forecasts)


def simulate_fogel(seed, agents=100, weeks=500, generations=10):
    """Return the (weeks,) El Farol attendance with linear predictors that evolve for `generations` a week."""
    rng, rows = np.random.default_rng(seed), np.arange(agents)[:, None]
    weights, lags = rng.uniform(-1, 1, (agents, 10, 11)).astype(F32), rng.integers(1, 11, (agents, 10))
    masks = (np.arange(10, -1, -1) <= np.arange(11)[:, None]).astype(F32)

    def compute_forecasts(inputs, outcomes):
        nonlocal weights, lags
        inputs = np.concatenate([inputs, np.ones((len(inputs), 1), F32)], 1).T
        for _ in range(generations):
            weights = np.concatenate([weights, weights + F32(0.1) * rng.standard_normal(weights.shape, F32)], 1)
            lags = np.concatenate([lags, (lags + rng.integers(-1, 2, lags.shape)).clip(1, 10)], 1)
            predictions = np.abs((weights * masks[lags]).reshape(-1, 11) @ inputs).reshape(agents, 20, -1)
            residuals = predictions[..., :-1] - outcomes
            best = np.einsum("amw,amw->am", residuals, residuals).argsort(1)[:, :10]
            weights, lags = weights[rows, best], lags[rows, best]
        return predictions[rows[:, 0], best[:, 0], -1]

    return _simulate_attendance(rng, agents, 10, 12, weeks, compute_forecasts)


def simulate_networks(seed, agents=100, weeks=500, hidden=(16, 16), adaptive=False):
    """Return the (weeks,) El Farol attendance with tanh networks of `hidden` widths, scored on the latest windows."""
    rng, rows = np.random.default_rng(seed), np.arange(agents)[:, None]
    shapes = list(zip((12, *hidden), (*hidden, 1), strict=True))
    size = sum((fan_in + 1) * fan_out for fan_in, fan_out in shapes)
    weights, sigmas = rng.uniform(-0.5, 0.5, (agents, 10, size)).astype(F32), np.full((agents, 10, 1), 0.1, F32)

    def compute_forecasts(inputs, outcomes):
        nonlocal weights, sigmas
        offspring_sigmas = (
            sigmas * np.exp(rng.standard_normal(sigmas.shape, F32) / F32(size**0.5)) if adaptive else sigmas
        )
        sigmas = np.concatenate([sigmas, offspring_sigmas], 1)
        weights = np.concatenate([weights, weights + offspring_sigmas * rng.standard_normal(weights.shape, F32)], 1)
        units, offset = inputs / F32(agents), 0
        for fan_in, fan_out in shapes:
            layer = weights[..., offset : (offset := offset + (fan_in + 1) * fan_out)].reshape(agents, 20, -1, fan_out)
            units = units @ layer[:, :, :-1] + layer[:, :, -1:]
            units = np.tanh(units) if offset < size else agents / (1 + np.exp(-units[..., 0]))
        best = ((units[..., :-1] - outcomes) ** 2).sum(2).argsort(1)[:, :10]
        weights, sigmas = weights[rows, best], sigmas[rows, best]
        return units[rows[:, 0], best[:, 0], -1]

    return _simulate_attendance(rng, agents, 12, 10, weeks, compute_forecasts)
