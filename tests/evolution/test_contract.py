"""`check_evolution` accepts the built-in algorithms and names the natural mistakes in a custom one."""

import pytest
import torch
from pydantic import PrivateAttr

import neuroevo
from neuroevo import CMAES, ContractError, GeneticAlgorithm, PlusSelection, check_evolution

ALGORITHMS = [
    PlusSelection(parents=3, offspring=2, sigma=[0.1, 0.2]),
    neuroevo.SelfAdaptive(parents=3, offspring=7),
    neuroevo.CommaSelection(parents=2),
    GeneticAlgorithm(parents=4),
    GeneticAlgorithm(parents=4, elites=0, offspring=7, crossover="blend"),
    CMAES(),
    CMAES(covariance="diagonal"),
    neuroevo.Static(parents=3),
]


@pytest.mark.parametrize("evolution", ALGORITHMS, ids=lambda evolution: type(evolution).__name__)
def test_builtin_algorithm_passes(evolution):
    assert check_evolution(evolution) is None


def test_builtin_algorithms_pass_check_game_as_groups():
    groups = {f"g{index}": {"evolution": evolution} for index, evolution in enumerate(ALGORITHMS[1:6])}
    game = neuroevo.ElFarol(agents=5, memory=2, retention=0.5, predictor=neuroevo.Linear(), groups=groups)
    assert neuroevo.check_game(game) is None


def add_noise(weights, step):
    return {"weights": weights + step.normal("noise", *weights.shape[1:])}


def write_first_offspring(self, parents, step):
    offspring = torch.zeros_like(parents["weights"])
    offspring[:, :, 0] = add_noise(parents["weights"], step)["weights"][:, :, 0]
    return {"weights": offspring}


def count_in_attribute(self, parents, step):
    self._count += 1
    return add_noise(parents["weights"] / self._count, step)


def add_shared_noise(self, parents, step):
    return {"weights": parents["weights"] + step.normal("noise", 1, *parents["weights"].shape[2:])}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"vary_offspring": lambda self, parents, step: dict(parents)}, "never writes the offspring"),
        ({"vary_offspring": write_first_offspring}, "never writes offspring 1"),
        ({"vary_offspring": lambda self, p, step: {"weights": p["weights"] * p.loss[..., None]}}, "not finite"),
        ({"vary_offspring": lambda self, p, step: {"weights": torch.randn_like(p["weights"])}}, "two equal runs"),
        ({"vary_offspring": count_in_attribute, "_count": PrivateAttr(0)}, "after a checkpoint"),
        ({"vary_offspring": lambda self, p, step: add_noise(p["weights"].flip(0), step)}, "a row runs on its own"),
        ({"vary_offspring": lambda self, p, step: add_noise(p["weights"].flip(1), step)}, "an agent runs on its own"),
        ({"vary_offspring": lambda self, p, step: add_noise(p["weights"].mT, step)}, "tensor of shape"),
        ({"vary_offspring": add_shared_noise}, "starts with step.agents"),
        ({"vary_offspring": lambda self, p, step: add_noise(p["weights"] + 0 * bool(p.loss.any()), step)}, "a GPU"),
        ({"select_survivors": lambda self, loss, step: (-loss).argsort(2)[..., :3]}, "lower loss is better"),
        ({"select_survivors": lambda self, loss, step: loss.argsort(2)[..., :3] + 3}, "indices from 0 to 5"),
    ],
)
def test_mistake_is_named(members, message):
    evolution = type("Custom", (PlusSelection,), members | {"__module__": __name__})(parents=3)
    for check in (check_evolution, lambda evolution: neuroevo.check_game(neuroevo.ElFarol(evolution=evolution))):
        with pytest.raises(ContractError, match=message):
            check(evolution)
