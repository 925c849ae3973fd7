"""The reward games in NumPy, vectorised over agents and replicates: statistical references and speed peers.

Each function returns the mean of its result over the second half of the run, for each replicate.
"""

import numpy as np

PAYOFFS = np.array([[1, 5], [0, 3]], np.float32)  # by own move, then the partner's; 1 is cooperation


def _evolve_privately(generator, parents, sigma, steps, play_step):
    """Run plus-selection on (replicates, agents, parents, weights) `parents`, whose members take turns."""
    parent_count = parents.shape[2]
    for step in range(steps):
        turn = step % (2 * parent_count)
        if turn == 0:
            noise = sigma * generator.standard_normal(parents.shape, np.float32)
            members = np.concatenate([parents + noise, parents], 2)  # offspring first, so that they win ties
            order = generator.random(members.shape[:3], np.float32).argsort(2)
            queue, rewards = np.take_along_axis(members, order[..., None], 2), np.empty(order.shape, np.float32)
        rewards[:, :, turn] = play_step(queue[:, :, turn])
        if turn == 2 * parent_count - 1:
            np.put_along_axis(rewards, order, rewards.copy(), 2)
            best = (-rewards).argsort(2, kind="stable")[..., :parent_count]
            parents = np.take_along_axis(members, best[..., None], 2)


def _average_second_half(series):
    return np.mean(series[len(series) // 2 :], 0)


def run_oligopoly(seed, replicates=1, agents=4, steps=6000, demand=1.0, cost=0.1, is_social=False):
    """Return the mean quantity under private (10 + 10) selection, or under binary tournaments between the firms."""
    generator, series = np.random.default_rng(seed), []

    def play_step(weights):
        quantity = np.abs(weights[..., 0]) * (demand / agents)
        total = quantity.sum(1, keepdims=True)
        series.append(total[:, 0] / agents)
        return quantity * (demand - cost - total)

    if not is_social:
        _evolve_privately(generator, generator.random((replicates, agents, 10, 1), np.float32), 0.04, steps, play_step)
        return _average_second_half(series)
    weights, rows = generator.random((replicates, agents), np.float32), np.arange(replicates)[:, None]
    for _ in range(steps):
        profit = play_step(weights[..., None])
        rivals = (np.arange(agents) + generator.integers(1, agents, weights.shape)) % agents
        weights = np.where(profit[rows, rivals] > profit, weights[rows, rivals], weights)
        weights += 0.02 * generator.standard_normal(weights.shape, np.float32)
    return _average_second_half(series)


def run_dilemma(seed, replicates=1, agents=100, steps=2000, rounds=10):
    """Return the cooperation of memory-one tables in random pairs, under private (4 + 4) selection."""
    generator, series, rows = np.random.default_rng(seed), [], np.arange(replicates)[:, None]
    first_entries = 4 * np.arange(replicates * agents).reshape(replicates, agents)

    def play_step(weights):
        order = generator.random((replicates, agents)).argsort(1)
        partners, tables = np.empty_like(order), (weights > 0).ravel()
        partners[rows, order] = order[:, np.arange(agents) ^ 1] + agents * rows
        own = other = np.ones(order.shape, np.int64)
        payoff = cooperation = 0
        for _ in range(rounds):
            own = tables[first_entries + 2 * own + other].astype(np.int64)
            other = own.ravel()[partners]
            payoff, cooperation = payoff + PAYOFFS.ravel()[2 * own + other], cooperation + own
        series.append(cooperation.mean(1) / rounds)
        return payoff / rounds

    parents = 2 * generator.random((replicates, agents, 4, 4), np.float32) - 1
    _evolve_privately(generator, parents, 0.5, steps, play_step)
    return _average_second_half(series)


def advance_lattice(cooperates, temptation):
    """Return the boolean (replicates, height, width) lattice `cooperates` after one step of Nowak and May's game."""
    height, width = cooperates.shape[1:]

    def list_shifts(grid):
        padded = np.pad(grid, ((0, 0), (1, 1), (1, 1)), "wrap")
        return [padded[:, down : down + height, right : right + width] for down in range(3) for right in range(3)]

    cooperators = sum(list_shifts(cooperates.astype(np.float32)))
    payoff = np.where(cooperates, cooperators, np.float32(temptation) * cooperators)
    best_payoff, best_move = payoff, cooperates
    for other_payoff, other_move in zip(list_shifts(payoff), list_shifts(cooperates), strict=True):
        best_move = np.where(other_payoff > best_payoff, other_move, best_move)
        best_payoff = np.maximum(other_payoff, best_payoff)
    return best_move


def run_nowak_may(seed, replicates=1, side=60, steps=300, temptation=1.85):
    """Return the share of cooperators on a periodic lattice that starts with 10% defectors."""
    cooperates, series = np.random.default_rng(seed).random((replicates, side, side)) >= 0.1, []
    for _ in range(steps):
        series.append(cooperates.mean((1, 2)))
        cooperates = advance_lattice(cooperates, temptation)
    return _average_second_half(series)
