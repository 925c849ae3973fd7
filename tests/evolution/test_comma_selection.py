"""Evolution strategies with any number of offspring, against the theory of order statistics."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from neuroevo import CommaSelection, ConfigError, PlusSelection, Populations, SelfAdaptive
from support.helpers import assert_within_sampling_error


@pytest.mark.parametrize(
    ("evolution_class", "offspring", "low"), [(CommaSelection, 5, -10), (PlusSelection, 1, 0), (PlusSelection, 3, 0)]
)
def test_progress_on_a_slope_equals_expected_maximum(evolution_class, offspring, low):
    """With one parent a step is the largest mutation, and under plus-selection at least 0."""
    populations = Populations(torch.zeros(2000, 1), evolution_class(parents=1, offspring=offspring, bound=100))
    for _ in range(5):
        populations.tell(-populations.ask()[..., 0])
    step, _ = integrate.quad(
        lambda x: x * offspring * stats.norm.pdf(x) * stats.norm.cdf(x) ** (offspring - 1), low, 10
    )
    assert_within_sampling_error(populations.best.flatten().numpy(), 5 * step)


@pytest.mark.parametrize("offspring", [1, 4, 6])
@pytest.mark.parametrize("evolution_class", [PlusSelection, SelfAdaptive])
def test_every_parent_expects_equally_many_offspring(evolution_class, offspring):
    start = torch.arange(3.0).expand(1000, 3)[..., None]
    members = Populations(start, evolution_class(parents=3, offspring=offspring, sigma=1e-6)).ask()[..., 0].numpy()
    assert members.shape == (1000, 3 + offspring)
    for parent in range(3):
        assert_within_sampling_error(np.sum(members[:, 3:].round() == parent, 1), offspring / 3)


def test_comma_selection_needs_more_offspring_than_parents():
    with pytest.raises(ConfigError, match="offspring=10: must exceed parents=10"):
        CommaSelection(offspring=10)
