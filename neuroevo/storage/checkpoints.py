"""Tensor files and checkpoints, loaded without running any code from the file."""

import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from neuroevo.config.errors import NeuroevoError
from neuroevo.runtime.serialization import load_weights_only
from neuroevo.storage.directory import CHECKPOINT_FILE, Manifest
from neuroevo.storage.files import open_atomic
from neuroevo.storage.migrations import FORMAT, migrate_document


def save_tensors(path: Path, data: Mapping[str, Any]) -> None:
    """Write `data` and the format number to `path` atomically, with torch.save."""
    with open_atomic(path) as file:
        torch.save({"format": FORMAT, **data}, file)


def load_tensors(path: Path) -> dict[str, Any]:
    """Return what `save_tensors` wrote to `path`, in the current format. Raises NeuroevoError if it is damaged."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not verify checksums
                raise zipfile.BadZipFile("checksum mismatch")
        data = load_weights_only(path)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, OSError, ValueError) as error:
        raise NeuroevoError(
            f"{path} is truncated or damaged ({type(error).__name__}), and was left as it is. "
            "Restore it from a backup, or remove it to start this run over."
        ) from error
    return migrate_document(data, path)


def load_checkpoint(directory: Path, manifest: Manifest) -> dict[str, Any] | None:
    """Return the checkpoint in `directory`, if any. Raise NeuroevoError unless it belongs to `manifest`."""
    path = directory / CHECKPOINT_FILE
    return load_run_file(path, manifest) if path.exists() else None


def load_run_file(path: Path, manifest: Manifest) -> dict[str, Any]:
    """Return the checkpoint or final state at `path`. Raise NeuroevoError unless it belongs to `manifest`."""
    checkpoint = load_tensors(path)
    identities = (manifest["identity"], None) if manifest["created_format"] == 1 else (manifest["identity"],)
    if checkpoint.get("identity", "") not in identities:
        raise NeuroevoError(
            f"{path} belongs to another run, with another config, seed or code. "
            "Restore this run's checkpoint, or remove the file to start over."
        )
    return checkpoint
