"""Boundedly rational agents that learn by evolution, batched in PyTorch."""

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any

from neuroevo.runtime.imports import import_without_collection

if TYPE_CHECKING:
    from neuroevo.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    # The API is imported on first use, so that `neuroevo --help` does not import torch.
    if name == "__all__":
        return __dir__()
    if name.startswith("_") or name not in __dir__():
        raise AttributeError(f"module 'neuroevo' has no attribute {name!r}")
    return getattr(_import_api(), name)


def __dir__() -> list[str]:
    return [name for name in dir(_import_api()) if not name.startswith("_")]


@functools.cache
def _import_api() -> ModuleType:
    return import_without_collection("neuroevo.api")
