"""The batched recurrent cells against torch.nn, and the hidden state that a society carries."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import neuroevo
from neuroevo import ConfigError, ElFarol, Recurrent, Static
from support.helpers import create_step


@torch.no_grad()
def run_torch_cell(predictor, weights, sequence):
    """Return the (time, outputs) outputs of the torch.nn cell that has the flat `weights`."""
    memory, hidden = sequence.shape[1], predictor.hidden
    cell = {"elman": torch.nn.RNNCell, "gru": torch.nn.GRUCell}[predictor.cell](memory, hidden)
    units = len(cell.bias_ih)
    incoming, recurrent, outgoing = weights.tensor_split([units * (memory + 1), units * (memory + 1 + hidden)])
    incoming, outgoing = incoming.view(units, -1), outgoing.view(-1, hidden + 1)
    parameters = [incoming[:, :-1], recurrent.view(units, -1), incoming[:, -1], torch.zeros(units)]
    cell.load_state_dict(dict(zip(["weight_ih", "weight_hh", "bias_ih", "bias_hh"], parameters, strict=True)))
    states = list(
        itertools.accumulate(sequence, lambda state, inputs: cell(inputs, state), initial=torch.zeros(hidden))
    )
    return torch.sigmoid(torch.stack(states[1:]) @ outgoing[:, :-1].T + outgoing[:, -1])


@given(st.sampled_from(["elman", "gru"]), st.integers(1, 4), st.sampled_from([None, 1, 3]), st.integers(1, 2))
def test_parallel_sequences_match_torch_cells(cell, hidden, outputs, cases):
    predictor, step = Recurrent(cell=cell, hidden=hidden).with_outputs(outputs), create_step(rows=1, agents=2)
    weights, inputs = predictor.initialize_weights(2, 3, step), step.normal("inputs", 2, cases, 4, 3)
    state, actual = step.zeros(2, 2, cases, hidden), []
    for current in inputs.unbind(3):
        output, state = predictor.advance_state(weights, current, state, 1.0)
        assert output.shape == (1, 2, 2, cases, *predictor.output_shape)
        actual.append(output.reshape(2, 2, cases, -1))
    for agent, member in itertools.product(range(2), range(2)):
        expected = run_torch_cell(predictor, weights[0, agent, member], inputs[0, agent, -1])
        torch.testing.assert_close(torch.stack(actual)[:, agent, member, -1], expected)


def test_society_carries_state_over_entire_history():
    predictor, step = Recurrent(cell="gru", hidden=3, width=2), create_step(rows=1, agents=1)
    game = ElFarol(agents=1, memory=2, sampling="latest", predictor=predictor, evolution=Static(parents=1))
    society, sequence = game.society(step), step.normal("inputs", 1, 9, 2)
    [(_, weights)] = society.iter_survivors()
    outputs = [society.learn(sequence[:, :, start : start + 3], step.zeros(1, 2)).output for start in range(7)]
    torch.testing.assert_close(torch.cat(outputs), run_torch_cell(predictor, weights.flatten(), sequence[0, 0])[2:])


def test_hidden_state_passes_check_game():
    fields = {"agents": 5, "memory": 2, "windows": 2, "inputs": "shares", "predictor": Recurrent(hidden=2)}
    evolution = {"parents": 2, "offspring": 5, "generations": 2}
    assert neuroevo.check_game(ElFarol(**fields, sampling="latest", evolution=evolution)) is None
    with pytest.raises(ConfigError, match=r"sampling=whole: .* game\.sampling=latest"):
        ElFarol(**fields)


def test_saved_predictor_starts_each_sequence_afresh():
    game = ElFarol(agents=2, memory=2, sampling="latest", predictor=Recurrent(hidden=2))
    result = neuroevo.simulate(game, steps=2, replicates=1, workers=1, save_predictors=True)
    sequences, weights = create_step(2).normal("inputs", 4, 2), result.predictors[0]["weights"][0, 1, 0]
    expected = [run_torch_cell(game.predictor, weights, sequence)[:, 0] for sequence in sequences]
    torch.testing.assert_close(result.predictor(0, 1)(sequences.tolist()), torch.stack(expected))
