"""Replay of a graph function as one CUDA graph, which saves the launch of each kernel."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from neuroevo.compilation.errors import CompileError
from neuroevo.compilation.graph import GraphFunction


class CapturedFunction:
    """Calls `function` on `device` through a CUDA graph, which the first call captures.

    A graph reads and writes fixed addresses. So a call copies each input to its buffer and puts that buffer into the
    caller's list, and the outputs are valid until the next call.
    """

    def __init__(self, function: GraphFunction, device: torch.device) -> None:
        self._function, self._device = function, device
        self._buffers: list[Tensor] = []
        self._outputs: list[Tensor] = []
        self._replay: Callable[[], None] | None = None

    def __call__(self, inputs: list[Tensor]) -> list[Tensor]:
        """Return the outputs for `inputs`."""
        if self._replay is None:
            self._buffers = [tensor.clone() for tensor in inputs]
            try:
                self._replay = capture_operations(self._run_function, self._device)
            except RuntimeError as error:
                raise CompileError(f"the CUDA graph could not be captured: {error}") from error
        for position, buffer in enumerate(self._buffers):
            if inputs[position] is not buffer:
                inputs[position] = buffer.copy_(inputs[position])
        self._replay()
        return self._outputs

    def _run_function(self) -> None:
        # An output that is a view of an input would be overwritten while the next call copies its inputs.
        self._outputs = [output.clone() for output in self._function(list(self._buffers))]


def capture_operations(operations: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Run `operations` once to initialize the libraries, record them, and return the function that replays them."""
    graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device):
        with torch.cuda.stream(stream):
            operations()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            operations()
    torch.cuda.current_stream(device).wait_stream(stream)
    return graph.replay


@functools.cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the stream shared by all graphs, since cuBLAS keeps a workspace for each stream that it has used."""
    return torch.cuda.Stream(device)
