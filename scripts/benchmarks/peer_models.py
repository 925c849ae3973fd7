"""El Farol on JAX, evosax and EvoTorch, written for this benchmark as directly and as fast as their docs allow.

Each builder takes the number of `agents`, the `hidden` layer's width and the number of `weeks`, and returns a function
from a seed to the attendance of each week.
"""

import functools
import json
import sys
import time

import numpy as np

PARENT_COUNT, MEMORY, WINDOW_COUNT = 10, 12, 10


def _build_jax_evaluator(jnp, jax, hidden):
    """Return a function from the agents' flat networks and the history to their errors and current forecasts."""

    def apply_network(weights, inputs):
        first, bias, second = jnp.split(weights[:-1], [MEMORY * hidden, (MEMORY + 1) * hidden])
        return jax.nn.sigmoid(jax.nn.sigmoid(inputs @ first.reshape(MEMORY, hidden) + bias) @ second + weights[-1])

    apply_networks = jax.vmap(jax.vmap(apply_network, (0, None)))

    def evaluate_population(population, history, week, key):
        agents, latest = len(population), week + WINDOW_COUNT
        window_starts = jax.random.randint(key, (agents, WINDOW_COUNT + 1), 0, latest).at[:, -1].set(latest)
        windows = history[window_starts[..., None] + jnp.arange(MEMORY + 1)]
        outputs = apply_networks(population, windows[..., :MEMORY])
        return jnp.square(outputs[..., :-1] - windows[:, None, :-1, MEMORY] / agents).sum(2), outputs[..., -1]

    return evaluate_population


def _compile_scan(play_week, create_state, agents, hidden, weeks, batch):
    """Return a compiled function from a seed to attendance, for one run or a vmapped `batch` of runs."""
    import jax

    def run(key):
        weight_key, history_key, week_key = jax.random.split(key, 3)
        parents = jax.random.uniform(weight_key, (agents, PARENT_COUNT, (MEMORY + 2) * hidden + 1)) - 0.5
        history = jax.random.randint(history_key, (MEMORY + WINDOW_COUNT + weeks,), 0, agents + 1).astype("float32")
        scan_inputs = (jax.numpy.arange(weeks), jax.random.split(week_key, weeks))
        return jax.lax.scan(play_week, (create_state(parents, weight_key), history), scan_inputs)[1]

    def create_keys(seed):
        return jax.random.split(jax.random.key(seed), batch) if batch else jax.random.key(seed)

    compiled = jax.jit(jax.vmap(run) if batch else run).lower(create_keys(0)).compile()
    return lambda seed: np.asarray(compiled(create_keys(seed)))


def build_jax_elfarol(agents=100, hidden=50, weeks=500, table=False, batch=0):
    """Return a run as one jitted scan, vmapped over `batch` runs. `table` slices mutations from pre-drawn noise."""
    import jax
    import jax.numpy as jnp

    evaluate_population = _build_jax_evaluator(jnp, jax, hidden)
    noise_table = jax.random.truncated_normal(jax.random.key(1), -1, 1, (2**18 + (MEMORY + 2) * hidden + 1,))

    def draw_mutations(key, shape):
        if not table:
            return jax.random.truncated_normal(key, -1, 1, shape)
        slice_noise = jax.vmap(jax.vmap(lambda offset: jax.lax.dynamic_slice(noise_table, (offset,), shape[2:])))
        return slice_noise(jax.random.randint(key, shape[:2], 0, 2**18))

    def play_week(state, scan_input):
        (parents, history), (index, key) = state, scan_input
        noise_key, window_key = jax.random.split(key)
        population = jnp.concatenate([parents, parents + draw_mutations(noise_key, parents.shape)], 1)
        errors, forecasts = evaluate_population(population, history, index, window_key)
        ranked, agent_indices = jax.lax.top_k(-errors, PARENT_COUNT)[1], jnp.arange(agents)
        attendance = jnp.count_nonzero(forecasts[agent_indices, ranked[:, 0]] <= 0.6)
        return (
            population[agent_indices[:, None], ranked],
            history.at[MEMORY + WINDOW_COUNT + index].set(attendance),
        ), attendance

    return _compile_scan(play_week, lambda parents, key: parents, agents, hidden, weeks, batch)


def build_evosax_elfarol(agents=100, hidden=50, weeks=500):
    """Return a run on a custom evosax algorithm, vmapped over the agents. No built-in one re-evaluates parents."""
    import jax
    import jax.numpy as jnp
    from evosax.algorithms.population_based.base import Params, PopulationBasedAlgorithm, State

    class Plus(PopulationBasedAlgorithm):
        @property
        def _default_params(self):
            return Params()

        def _init(self, key, params):
            zeros = jnp.zeros((self.population_size, self.num_dims))
            return State(
                population=zeros,
                fitness=zeros[:, 0],
                best_solution=zeros[0],
                best_fitness=jnp.inf,
                generation_counter=0,
            )

        def _ask(self, key, state, params):
            parents = state.population[:PARENT_COUNT]
            return jnp.concatenate([parents, parents + jax.random.truncated_normal(key, -1, 1, parents.shape)]), state

        def _tell(self, key, population, fitness, state, params):
            return state.replace(population=population[jnp.argsort(fitness)], fitness=jnp.sort(fitness))

    algorithm, evaluate_population = (
        Plus(2 * PARENT_COUNT, jnp.zeros((MEMORY + 2) * hidden + 1)),
        _build_jax_evaluator(jnp, jax, hidden),
    )
    params = algorithm.default_params

    def create_state(parents, key):
        return jax.vmap(
            lambda agent_parents: algorithm.init(
                key, jnp.tile(agent_parents, (2, 1)), jnp.zeros(2 * PARENT_COUNT), params
            )
        )(parents)

    def play_week(state, scan_input):
        (searches, history), (index, key) = state, scan_input
        keys = jax.random.split(key, agents + 1)
        population, searches = jax.vmap(algorithm.ask, (0, 0, None))(keys[1:], searches, params)
        errors, forecasts = evaluate_population(population, history, index, keys[0])
        searches, _ = jax.vmap(algorithm.tell, (0, 0, 0, 0, None))(keys[1:], population, errors, searches, params)
        attendance = jnp.count_nonzero(forecasts[jnp.arange(agents), errors.argmin(1)] <= 0.6)
        return (searches, history.at[MEMORY + WINDOW_COUNT + index].set(attendance)), attendance

    return _compile_scan(play_week, create_state, agents, hidden, weeks, 0)


def build_evotorch_elfarol(agents=100, hidden=50, weeks=500):
    """Return a run on EvoTorch's functional operators, which take the agents as a batch dimension."""
    import torch
    from evotorch.operators.functional import combine, take_best

    @torch.inference_mode()
    def run(seed):
        torch.manual_seed(seed)
        parents = torch.rand(agents, PARENT_COUNT, (MEMORY + 2) * hidden + 1) - 0.5
        history = torch.randint(agents + 1, (MEMORY + WINDOW_COUNT + weeks,)).float()
        for latest in range(WINDOW_COUNT, WINDOW_COUNT + weeks):
            window_starts = torch.randint(latest, (agents, WINDOW_COUNT + 1))
            window_starts[:, -1] = latest
            windows = history.unfold(0, MEMORY + 1, 1)[window_starts]
            noise = torch.empty_like(parents).uniform_(-0.682689, 0.682689).erfinv_().mul_(2**0.5)
            population = combine(parents, parents + noise)
            first, bias, second, last = population.split([MEMORY * hidden, hidden, hidden, 1], 2)
            sums = (
                torch.einsum("acm,apmh->apch", windows[..., :MEMORY], first.unflatten(2, (MEMORY, hidden)))
                + bias[:, :, None]
            )
            outputs = ((sums.clamp_(-30, 30).sigmoid_() * second[:, :, None]).sum(3) + last).sigmoid_()
            errors = (outputs[..., :-1] - windows[:, None, :-1, MEMORY] / agents).square().sum(2)
            history[MEMORY + latest] = (outputs[..., -1].gather(1, errors.argmin(1, keepdim=True)) <= 0.6).sum()
            parents, _ = take_best(population, errors, PARENT_COUNT, objective_sense="min")
        return history[MEMORY + WINDOW_COUNT :].numpy()

    return run


PEERS = {
    "JAX": build_jax_elfarol,
    "JAX with our noise table": functools.partial(build_jax_elfarol, table=True),
    "evosax": build_evosax_elfarol,
    "EvoTorch": build_evotorch_elfarol,
}

if __name__ == "__main__":
    run = PEERS[sys.argv[1]]()
    run(1)
    start_time = time.perf_counter()
    attendance = run(0)[50:].astype(float)
    print(json.dumps({"seconds": time.perf_counter() - start_time, "mean": attendance.mean(), "std": attendance.std()}))
