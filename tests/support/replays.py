"""Stand-ins for the compiler and for CUDA graphs, and small games that stress a replay."""

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import neuroevo
from neuroevo.runtime import executor_choice, fast_steps


def replace_compiler(monkeypatch, wrap_function=lambda function: function):
    """Make `compile=True` interpret each graph, through `wrap_function`. Return the list of the graphs so far."""
    graphs = []

    def load_step(graph):
        graphs.append(graph)
        return wrap_function(graph.run_operations)

    monkeypatch.setattr(fast_steps, "load_compiled_step", load_step)
    monkeypatch.setattr(fast_steps, "_verified_functions", {})
    monkeypatch.setattr(executor_choice, "find_compiler", lambda: "c++")
    return graphs


class FakeCudaGraph(TorchDispatchMode):
    """Replays the operators that `operations` called on the same memory, and none of its Python code."""

    def __init__(self, operations, device):
        super().__init__()
        self.calls = []
        with self:
            operations()

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options)
        self.calls.append((operator, arguments, options, result))
        return result

    def __call__(self):
        for operator, arguments, options, result in self.calls:
            for recorded, new in zip(tree_leaves(result), tree_leaves(operator(*arguments, **options)), strict=True):
                if recorded.data_ptr() != new.data_ptr():
                    recorded.copy_(new)


class Buffers:
    def __init__(self, step):
        self.pair = (step.uniform("pair", 3), step.zeros(3))
        self.total = step.zeros(3)

    def state_dict(self):
        return {"first": self.pair[0], "second": self.pair[1], "total": self.total}

    def load_state_dict(self, state):
        self.pair, self.total = (state["first"], state["second"]), state["total"]


class Swapping(neuroevo.Game):
    """Swaps, shifts and modifies tensors that start as one object, in the state and in an object's tuple."""

    agents: neuroevo.Count = 3
    rate: neuroevo.Share = 0.5

    def start(self, step):
        zeros = step.zeros(3)
        lags = {"now": zeros, "previous": zeros, "oldest": zeros}
        return {"left": step.uniform("left", 3), "right": step.uniform("right", 3), "buffers": Buffers(step), **lags}

    def play(self, state, step):
        buffers = state["buffers"]
        state["left"], state["right"] = state["right"], state["left"]
        new = state["left"] + step.read(self.rate) * state["oldest"] + step.uniform("noise", 3)
        state["oldest"], state["previous"], state["now"] = state["previous"], state["now"], new
        buffers.pair = buffers.pair[::-1]
        buffers.total += buffers.pair[0] * step.clock
        return {"now": new, "right": state["right"], "total": buffers.total.sum(1)}


class Counting(Swapping):
    """Counts in a Python integer, which takes effect long after the recorded step."""

    def start(self, step):
        return super().start(step) | {"count": 0}

    def play(self, state, step):
        state["count"] += 1
        return super().play(state, step) | {"is_late": step.zeros() + (state["count"] > 15)}
