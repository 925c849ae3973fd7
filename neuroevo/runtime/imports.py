"""Imports the modules that load torch, without garbage collection."""

import gc
import importlib
from types import ModuleType


def import_without_collection(name: str) -> ModuleType:
    """Return the module `name`, imported while the garbage collector is off. The collector's settings are restored.

    Importing torch creates many long-lived objects, and scanning them would take an eighth of the import's time.
    """
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        if not gc.get_freeze_count():  # unfreeze would also release the objects that the caller froze
            gc.freeze()
            gc.unfreeze()  # moves every object to the oldest generation, without a scan
        if was_enabled:
            gc.enable()
