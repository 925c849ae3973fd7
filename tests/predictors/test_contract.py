"""`check_predictor` accepts the built-in predictors and names the natural mistakes in a custom one."""

import itertools

import pytest

import neuroevo
from neuroevo import MLP, ContractError, Recurrent, check_predictor

COUNTER = itertools.count()


@pytest.mark.parametrize("outputs", [None, 2])
@pytest.mark.parametrize(
    "predictor", [MLP(hidden=3), neuroevo.Linear(), neuroevo.RulePool(), neuroevo.Table(), Recurrent(cell="gru")]
)
def test_builtin_predictor_passes(predictor, outputs):
    assert check_predictor(predictor, outputs=outputs) is None


def change_outputs(change):
    def compute_outputs(self, weights, inputs, scale):
        return change(MLP.compute_outputs(self, weights, inputs, scale), weights)

    return MLP, {"compute_outputs": compute_outputs}


def return_old_state(self, weights, inputs, state, scale):
    return Recurrent.advance_state(self, weights, inputs, state, scale)[0], state


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        (change_outputs(lambda outputs, _: outputs.mT), "outputs of shape"),
        (change_outputs(lambda outputs, _: outputs.mT.reshape(outputs.shape)), "a member runs on its own"),
        (change_outputs(lambda outputs, _: outputs.cumsum(3)), "a case runs on its own"),
        (change_outputs(lambda outputs, _: outputs + next(COUNTER)), "a checkpoint holds only"),
        (change_outputs(lambda outputs, weights: outputs * weights.relu_()[..., :1]), "must not modify"),
        (change_outputs(lambda outputs, _: outputs * bool(outputs.any())), "as on a GPU"),
        ((MLP, {"count_weights": lambda self, memory: 3}), "fails for a batch"),
        ((MLP, {"initialize_weights": lambda self, members, memory, step: step.zeros(2)}), "floats of shape"),
        ((Recurrent, {"advance_state": return_old_state}), "must return the new state"),
    ],
)
def test_mistake_is_named(definition, message):
    base, members = definition
    predictor = type("Custom", (base,), members | {"__module__": __name__})(hidden=2)
    game = neuroevo.ElFarol(sampling="latest", predictor=predictor)
    for check in (lambda: check_predictor(predictor), lambda: neuroevo.check_game(game)):
        with pytest.raises(ContractError, match=message):
            check()
