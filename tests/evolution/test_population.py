"""The contract between a population and a user's Evolution."""

import pytest
import torch

import neuroevo
from neuroevo import ContractError, Evolution, PlusSelection, Populations


def shift_weights(self, parents, step):
    return {"weights": parents["weights"] + 1}


def modify_parents(self, parents, step):
    return {"weights": parents["weights"].add_(1)}


def create_evolution(**members):
    defaults = {
        "select_survivors": PlusSelection.select_survivors,
        "vary_offspring": shift_weights,
    }
    namespace = {name: value for name, value in (defaults | members).items() if value is not None}
    return type("Custom", (Evolution,), namespace | {"__module__": __name__})(parents=3)


def test_custom_evolution_selects_among_its_offspring():
    populations = Populations(torch.zeros(1, 1), create_evolution())
    for _ in range(5):
        populations.tell(-populations.ask()[..., 0])
    assert populations.best.item() == 5


@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize("run", [neuroevo.check_game, lambda game: neuroevo.simulate(game, steps=2, replicates=1)])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"offspring": property(lambda self: 12)}, r"offspring, ...\)=\(\d, \d, 12, \d+\)"),
        ({"rounds": 12, "__annotations__": {"rounds": int}}, "rounds=12 is hidden"),
        ({"elite_count": property(lambda self: 0), "offspring": property(lambda self: 2)}, "at least parents=3"),
        ({"initialize_state": lambda self, weights, step: {"mean": weights.mean(0)}}, "'mean' with shape"),
        ({"update_state": lambda self, members, step: {"best": members.loss}}, "so initialize_state must too"),
        ({"vary_offspring": lambda self, parents, step: None}, "must return a dict"),
        ({"vary_offspring": lambda self, parents, step: parents.state.update(mean=0)}, "from update_state"),
        ({"vary_offspring": modify_parents}, "must not modify parents"),
        ({"vary_offspring": None, "offspring": property(lambda self: 3)}, "must define vary_offspring"),
        ({"vary_offspring": lambda self, parents, step: parents["weights"] + 1}, "must return a dict"),
        ({"vary_offspring": lambda self, parents, step: {"weights": step.zeros()}}, "tensor of shape"),
        ({"vary_offspring": lambda self, parents, step: {**parents, "weight": step.zeros()}}, "no gene that"),
        (
            {"select_survivors": lambda self, loss, step: loss.argsort(2)[..., :2]},
            "select_survivors must return indices of shape",
        ),
    ],
)
def test_ignored_evolution_code_raises_contract_error(run, members, message):
    with pytest.raises(ContractError, match=message):
        run(neuroevo.ElFarol(agents=2, predictor={"hidden": 1}, evolution=create_evolution(**members)))
