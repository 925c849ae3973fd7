"""The types that a checkpoint can hold: those that torch loads without running code, and NumPy's numbers."""

import io
import pickle
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from neuroevo.config.errors import ContractError

_NUMPY_GLOBALS: list[Any] = [
    np.ndarray,
    np.dtype,
    np.float64(0).__reduce__()[0],
    np.empty(0).__reduce__()[0],
    *{type(np.dtype(code)) for code in "?U" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]},
]


def load_weights_only(file: Path | IO[bytes]) -> Any:
    """Return the content of `file`, which torch.save wrote, on the CPU."""
    with torch.serialization.safe_globals(_NUMPY_GLOBALS):
        return torch.load(file, map_location="cpu", weights_only=True)


def check_serializable(name: str, value: object) -> None:
    """Raise ContractError if `value`, the saved form of `state[name]`, would not load from a checkpoint."""
    if isinstance(value, torch.Tensor):
        return
    if type(value) is dict and all(type(key) is str for key in value):
        for item in value.values():
            check_serializable(name, item)
        return
    file = io.BytesIO()
    try:
        torch.save(value, file)
        load_weights_only(io.BytesIO(file.getvalue()))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        raise ContractError(
            f"state[{name!r}] holds a {type(value).__name__} that a checkpoint cannot restore. "
            "Use tensors, NumPy arrays, numbers and strings, or lists and dicts of those"
        ) from error
