"""The contents and scores of the rule pool."""

import numpy as np
import pytest
import torch

from neuroevo import RulePool
from support.helpers import create_step


def test_pool_contains_each_rule_once():
    history = np.array([20.0, 80, 35, 10])
    rules = [10, 30, 50, 70, 90, *history, *(100 - history)]
    for span in (2, 3, 4):
        rules += [history[-span:].mean(), np.polyval(np.polyfit(range(span), history[-span:], 1), span).clip(0, 100)]
    weights = RulePool().initialize_weights(len(rules), 4, create_step(1, 1))
    outputs = RulePool().compute_outputs(weights, torch.tensor(history).float().view(1, 1, 1, 4), 100)
    np.testing.assert_allclose(sorted(100 * outputs.flatten().numpy()), sorted(rules), atol=1e-4)


@pytest.mark.parametrize("is_shared", [True, False])
def test_pool_scores_match_per_member_scores(is_shared):
    step = create_step(2, 3)
    arguments = RulePool().initialize_weights(5, 4, step), step.uniform("inputs", 1 if is_shared else 3, 6, 4), 1.0

    def score_outputs(outputs):
        return outputs.square().sum(3), outputs[..., -1]

    torch.testing.assert_close(
        RulePool().score_members(*arguments, score_outputs), score_outputs(RulePool().compute_outputs(*arguments))
    )
