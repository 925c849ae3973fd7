"""The ask-and-tell interface: input types, precision and errors."""

import numpy as np
import pytest
import torch

import neuroevo
from neuroevo import CMAES, GeneticAlgorithm, NeuroevoError, PlusSelection, Populations, SelfAdaptive, Static


def test_tell_rejects_missing_ask_and_wrong_shape():
    populations = Populations(torch.zeros(2, 3))
    with pytest.raises(NeuroevoError, match="ask before"):
        populations.tell(torch.zeros(2, 20))
    populations.ask()
    with pytest.raises(NeuroevoError, match=r"\(2, 20\), not \(20,\)"):
        populations.tell(torch.zeros(20))


@pytest.mark.parametrize("evolution", [PlusSelection(sigma=1e-10), SelfAdaptive(sigma=1e-10, noise="fresh")])
def test_float64_start_preserves_precision(evolution):
    populations = Populations(torch.ones(1, 2, dtype=torch.float64), evolution)
    for _ in range(40):
        populations.tell((populations.ask() - (1 + 1e-9)).square().sum(2))
    assert populations.best.dtype == torch.float64
    assert (populations.best - (1 + 1e-9)).abs().max() < 1e-10


@pytest.mark.parametrize("evolution", [PlusSelection(parents=2), Static(parents=4)])
def test_tell_accepts_lists_and_arrays(evolution):
    populations = Populations(torch.zeros(1, 3), evolution)
    close_losses = [[1 + 3e-12, 1 + 2e-12, 1 + 1e-12, 1 + 4e-12]]  # equal in float32
    integer_losses = [[3, 2, 1, 4]]
    for loss in (
        close_losses,
        np.array(close_losses),
        integer_losses,
        np.float32(integer_losses),
        np.array([[4, 1, 2, 3]])[:, ::-1],
        [torch.tensor(integer_losses[0])],
    ):
        members = populations.ask()
        populations.tell(loss)
        assert torch.equal(populations.best, members[:, 2])
        assert populations.best_loss.item() == loss[0][2]
    populations.ask()
    with pytest.raises(NeuroevoError, match="loss must be a tensor, an array or nested lists"):
        populations.tell([["a"] * 4])


@pytest.mark.parametrize("evolution", [CMAES(), GeneticAlgorithm(), SelfAdaptive(offspring=3)])
def test_state_dict_continues_exactly(evolution):
    original, restored = (Populations(torch.ones(2, 3), evolution, seed=4) for _ in range(2))
    for generation in range(6):
        if generation == 3:
            restored.load_state_dict(original.state_dict())
        for populations in (original, restored) if generation >= 3 else (original,):
            populations.tell(populations.ask().square().sum(2))
    assert torch.equal(restored.ask(), original.ask())
    assert torch.equal(restored.best, original.best)


class Search(neuroevo.Game):
    """Two populations in each row minimize a sphere, with one generation every `period` steps."""

    period: neuroevo.Count = 2
    evolution: neuroevo.Evolution = CMAES()

    def start(self, step):
        return {"populations": Populations(step.zeros(2, 3) + 1, self.evolution, step=step)}

    def play(self, state, step):
        loss = state["populations"].ask().square().sum(3)
        state["populations"].tell(loss, where=step.clock % self.period == self.period - 1)
        return {"loss": loss.mean((1, 2))}


@pytest.mark.parametrize("evolution", [CMAES(), GeneticAlgorithm(parents=4)])
def test_populations_in_state_pass_check_game(evolution):
    assert neuroevo.check_game(Search(evolution=evolution)) is None


def test_members_change_only_where_told():
    losses = neuroevo.simulate(Search(period=3), steps=90, replicates=1, workers=1).steps["loss"].to_numpy()
    generations = losses.reshape(30, 3)
    assert (generations == generations[:, :1]).all()
    assert len(set(generations[:, 0])) == 30
    assert losses[-1] < losses[0] / 100
