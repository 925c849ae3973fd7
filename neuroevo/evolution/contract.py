"""`check_evolution`: tests that a user's algorithm varies, ranks, batches and resumes as the populations assume."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.config.errors import ContractError
from neuroevo.config.parameters import PER_ROW_ADVICE, PerRow, count_listed_agents, is_numeric
from neuroevo.core.rng import CounterRNG, derive_replicate_keys
from neuroevo.core.step import Step
from neuroevo.evolution.base import Evolution, Losses, Survivors
from neuroevo.evolution.population import Population

_GENERATIONS, _ROWS, _AGENTS, _WEIGHTS = 6, 3, 5, 7
_STATE_ADVICE = "keep all that changes in the genes or in initialize_state and update_state, not in attributes"


class _Generation(NamedTuple):
    parents: Float[Tensor, "rows agents parents weights"]
    members: Float[Tensor, "rows agents members weights"]
    loss: Losses
    survivors: Survivors


def check_evolution(evolution: Evolution | type[Evolution]) -> None:
    """Run a few generations of `evolution`, an instance or a class, and raise ContractError for a broken rule.

    The best member must rank first, and the members must be the same in a repeated run, after a checkpoint, for a
    row or an agent on its own, and when a numeric parameter has one value for each row.
    """
    evolution_class = evolution if isinstance(evolution, type) else type(evolution)
    if not issubclass(evolution_class, Evolution):
        raise ContractError(f"{evolution_class.__name__} must be a subclass of neuroevo.Evolution")
    resolved = (evolution() if isinstance(evolution, type) else evolution).resolve_sizes(_WEIGHTS)
    name, agents = evolution_class.__name__, range(count_listed_agents(resolved) or _AGENTS)
    expected = _run_generations(resolved, range(_ROWS), agents, len(agents))
    _check_offspring(name, expected, resolved.elite_count)
    _check_ranking(name, expected)

    def compare_run(
        condition: str,
        rows: range = range(_ROWS),
        part: range = agents,
        resume: bool = False,
        variant: Evolution = resolved,
    ) -> None:
        actual = _report_errors(name, condition, lambda: _run_generations(variant, rows, part, len(agents), resume))
        for first, second in zip(expected, actual, strict=True):
            if not torch.allclose(first.members[rows.start :, part.start :], second.members, rtol=1e-3, atol=1e-4):
                raise ContractError(f"{name} gives other members {condition}")

    compare_run(f"in two equal runs: draw random numbers from `step` alone, and {_STATE_ADVICE}")
    compare_run(f"after a checkpoint: {_STATE_ADVICE}", resume=True)
    layout = "populations must not mix. The axes are (rows, agents, members, weights)"
    compare_run(f"when a row runs on its own: {layout}", rows=range(_ROWS)[-1:])
    compare_run(
        f"when an agent runs on its own: {layout}, and a draw's shape starts with step.agents", part=agents[-1:]
    )
    for key, owner, field in resolved.iter_fields():
        if is_numeric(owner, field) and isinstance(value := getattr(owner, field), int | float):
            # An axis that the rows broadcast to by mistake cannot have both lengths.
            for rows in (range(_ROWS), range(1, _ROWS)):
                variant = resolved.changed({key: PerRow((value,) * len(rows))})
                compare_run(f"when {key} has a value for each row: {PER_ROW_ADVICE}", rows, variant=variant)
    condition = "without values, as on a GPU: make tensors on step.device, and read none (no .item(), no `if`)"
    _report_errors(
        name, condition, lambda: _run_generations(resolved, range(_ROWS), agents, len(agents), device="meta")
    )


def _report_errors(name: str, condition: str, run: Callable[[], list[_Generation]]) -> list[_Generation]:
    try:
        return run()
    except (RuntimeError, TypeError, IndexError, ContractError) as error:
        raise ContractError(f"{name} fails {condition}. The error was: {error}") from error


@torch.inference_mode()
def _run_generations(
    evolution: Evolution, rows: range, agents: range, agent_count: int, resume: bool = False, device: str = "cpu"
) -> list[_Generation]:
    """Minimize a sphere in `rows` for `agents` of `agent_count`. With `resume`, each generation is a new population."""
    rng = CounterRNG(derive_replicate_keys(0, rows), torch.device(device))
    step = Step(rng, agent_count, _GENERATIONS).select_agents(agents, "")
    start, generations = step.normal("start", step.agents, evolution.parents, _WEIGHTS), []
    population = Population({"weights": start.clone()}, copy.deepcopy(evolution), step)
    for index in range(_GENERATIONS):
        if resume:
            state = copy.deepcopy(population.state_dict())
            population = Population({"weights": start.clone()}, copy.deepcopy(evolution), step)
            population.load_state_dict(state)
        rng.set_step(index)
        parents, members = population.get_parents()["weights"], population.ask().clone()
        loss = (members - 1).square().sum(3)
        survivors = population.tell(loss)
        if device == "cpu" and not 0 <= survivors.min() <= survivors.max() < loss.shape[2]:
            problem = f"must return indices from 0 to {loss.shape[2] - 1}, which count the members"
            raise ContractError(f"{type(evolution).__name__}.select_survivors {problem}")
        generations.append(_Generation(parents, members, loss, survivors))
    return generations


def _check_offspring(name: str, generations: list[_Generation], elite_count: int) -> None:
    parents = torch.stack([generation.parents for generation in generations]).flatten(0, 2)
    offspring = torch.stack([generation.members[:, :, elite_count:] for generation in generations]).flatten(0, 2)
    if not offspring.numel():
        return
    if not offspring.isfinite().all():
        problem = "returns weights that are not finite. Note that parents.loss is infinite in the first generation"
        raise ContractError(f"{name}.vary_offspring {problem}")
    is_constant = (offspring == offspring[0]).all(2).all(0)
    if is_constant.any():
        index = int(is_constant.nonzero()[0])
        raise ContractError(f"{name}.vary_offspring never writes offspring {index}: its weights are always the same")
    if (torch.cdist(offspring, parents, p=1).amin(2) == 0).all():
        raise ContractError(f"{name}.vary_offspring never writes the offspring: each is an exact copy of a parent")


def _check_ranking(name: str, generations: list[_Generation]) -> None:
    loss = torch.stack([generation.loss for generation in generations])
    survivor_loss = loss.gather(3, torch.stack([generation.survivors for generation in generations]))
    is_worst = (survivor_loss[..., 0] == loss.amax(3)).all() and (loss.amin(3) < loss.amax(3)).any()
    if is_worst or (survivor_loss[..., :1] > survivor_loss).any():
        raise ContractError(f"{name}.select_survivors must return the best survivor first, and lower loss is better")
