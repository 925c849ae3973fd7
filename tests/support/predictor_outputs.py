"""Member-by-member access to a predictor's batched outputs, for comparison with a plain implementation."""

import itertools

from support.helpers import create_step


def iter_member_outputs(predictor, memory, is_shared, members=3, scale=1.0):
    """Yield (weights, inputs, outputs) for every member of every agent. With `is_shared` agents share their inputs."""
    step = create_step(rows=2, agents=3)
    weights = predictor.initialize_weights(members, memory, step)
    inputs = step.uniform("inputs", 1 if is_shared else 3, 4, memory) * scale
    outputs = predictor.compute_outputs(weights, inputs, scale)
    assert weights.shape == (2, 3, members, predictor.count_weights(memory))
    for row, agent, member in itertools.product(range(2), range(3), range(members)):
        yield weights[row, agent, member], inputs[row, 0 if is_shared else agent], outputs[row, agent, member]
