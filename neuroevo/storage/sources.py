"""Digests of what determines a run's numbers besides its config: the user's modules, input files and objects."""

import ast
import functools
import hashlib
import importlib.util
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

from neuroevo.config.base import Config

Sources = dict[str, str]
"""A digest for each label. A label is "module NAME", "file PATH", "object KEY", or one of `track_definitions`."""
VARIABLE_PREFIX = "variable "

_LIBRARY_PATHS = tuple(
    f"{path}{os.sep}" for path in {sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()}
)
_VERSIONED_PACKAGES = {"neuroevo", "torch", "numpy", "networkx", *sys.stdlib_module_names}
_PACKAGE_PATH = f"{Path(__file__).parents[1]}{os.sep}"
_SYSTEM_PATHS = ("/dev/", "/proc/", "/sys/", "/etc/", "/usr/share/", _PACKAGE_PATH)
_IMPORT_PATH = re.compile(r"[A-Za-z_]\w*([.:]\w+)+")


@dataclass
class _LoadedModule:
    """A module as this process imported it. A later edit of its file does not change the code that runs."""

    spec: ModuleSpec
    source: bytes
    input_files: Sources = field(default_factory=dict)


_loaded_modules: dict[int, _LoadedModule] = {}  # by the id of the spec, which a reload replaces
_output_files: set[str] = set()


def hash_sources(config: Any, script: str | None = None, *, tracks_files: bool = True) -> Sources:
    """Return the digests of the modules and files that `config` names, and of those that these import or read.

    Call it once before the modules are imported, which starts the tracking of the files that they read.

    Args:
        config: Nested plain data. Each string that is an import path or the path of a non-empty file counts.
        script: The path of a Hydra app's main file. With it, installed packages that `config` names are skipped.
        tracks_files: Install the audit hook that records the files that the modules read. It cannot be removed.
    """
    strings = sorted(set(_iterate_strings(config)))
    names = [text.replace(":", ".") for text in strings if _IMPORT_PATH.fullmatch(text)]
    packages = set() if script else {name.partition(".")[0] for name in names}
    paths = [text for text in strings if os.path.isfile(text) and Path(text).stat().st_size]  # noqa: PTH113 (never raises)
    sources = {f"file {path}": hash_file(path) for path in paths}
    if script:
        source = Path(script).read_bytes()
        sources[f"module {Path(script).stem}"] = hash_content(source)
        names += _find_imports(source, "")
    module_files = set()
    while names:
        for spec in _find_specs(names.pop()):
            is_user_code = spec.name.partition(".")[0] in packages or not str(spec.origin).startswith(_LIBRARY_PATHS)
            if is_user_code and f"module {spec.name}" not in sources:
                if tracks_files:
                    _start_file_tracking()
                module = _get_loaded_module(spec)
                sources |= {f"module {spec.name}": hash_content(module.source), **module.input_files}
                module_files.add(Path(str(spec.origin)).resolve())
                names += _find_imports(module.source, spec.parent or "")
    return {
        label: digest
        for label, digest in sources.items()
        if not is_output_file(label) and Path(label.removeprefix("file ")).resolve() not in module_files
    }


def hash_objects(game: Config) -> Sources:
    """Return the digests of the graphs, torch modules and arrays in `game`, which its config cannot describe."""
    contents = {key: serialize_object(getattr(owner, name)) for key, owner, name in game.iter_fields()}
    return {f"object {key}": hashlib.sha256(content).hexdigest() for key, content in contents.items() if content}


def hash_content(content: bytes) -> str:
    """Return the SHA-256 of `content` with Unix line endings, since git may convert those."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def hash_file(path: str | Path) -> str:
    """Return the SHA-256 of the file at `path`, or "missing". An unmodified file is read only once."""
    try:
        status = Path(path).stat()
        return _hash_file_version(Path(path).absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return "missing"


def rehash_files(labels: Iterable[str]) -> Sources:
    """Return the current digests of those `labels` that are input files."""
    inputs = (label for label in labels if label.startswith("file ") and not is_output_file(label))
    return {label: hash_file(label.removeprefix("file ")) for label in inputs}


def is_output_file(label: str) -> bool:
    """Return whether `label` is a file that the user's code has written, such as its own log."""
    return label.startswith("file ") and str(Path(label.removeprefix("file ")).absolute()) in _output_files


def is_library_file(path: str) -> bool:
    """Return whether the source file at `path` belongs to Python, to an installed package or to neuroevo."""
    return path.startswith((*_LIBRARY_PATHS, _PACKAGE_PATH, "<frozen "))


@functools.lru_cache(maxsize=1024)
def _hash_file_version(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def serialize_object(value: Any) -> bytes:
    """Return the content of `value` if it is an array, a torch module or a graph, and otherwise no bytes."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return repr(value.tolist()).encode()
    if isinstance(value, torch.nn.Module):  # evolution replaces its parameters, so only the buffers count
        return repr(value).encode() + b"".join(map(serialize_object, value.buffers()))
    if any(cls.__module__ == "networkx.classes.graph" for cls in type(value).__mro__):  # avoids a slow import
        return repr((list(value.nodes), list(value.edges(data=True)))).encode()
    return b""


def _iterate_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_strings(item)


def _find_specs(import_path: str) -> Iterator[ModuleSpec]:
    """Yield the packages and the module along `import_path` that have a file, without importing any."""
    name, *children = import_path.split(".")
    if name in _VERSIONED_PACKAGES:
        return
    with suppress(ValueError, ImportError):
        spec = importlib.util.find_spec(name)
        while spec:
            if spec.has_location:
                yield spec
            if not (children and spec.submodule_search_locations):
                return
            name = f"{name}.{children.pop(0)}"
            loaded = getattr(sys.modules.get(name), "__spec__", None)
            spec = loaded or PathFinder.find_spec(name, list(spec.submodule_search_locations))


@functools.lru_cache(maxsize=1024)
def _find_imports(source: bytes, package: str) -> tuple[str, ...]:
    """Return the import paths of all import statements in `source`, those inside functions included."""
    names = []
    with suppress(SyntaxError, ValueError, ImportError):  # importing the module reports these
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names += [f"{base}.{alias.name}" for alias in node.names]
    return tuple(names)


def _get_loaded_module(spec: ModuleSpec) -> _LoadedModule:
    module = _loaded_modules.get(id(spec)) or _LoadedModule(spec, Path(str(spec.origin)).read_bytes())
    if getattr(sys.modules.get(spec.name), "__spec__", None) is spec:
        _loaded_modules[id(spec)] = module
    return module


@functools.cache
def _start_file_tracking() -> None:
    def track_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec":  # as by importlib.import_module or runpy
            name, flags = getattr(arguments[0], "co_filename", 0), os.O_RDONLY
        elif event == "open":
            name, _, flags = arguments
        else:
            return
        if not isinstance(name, int) and (spec := _find_caller(sys._getframe().f_back, in_import=event == "exec")):
            path = Path(os.fsdecode(name))
            absolute = str(path.absolute())
            if flags & (os.O_WRONLY | os.O_CREAT):
                _output_files.add(absolute)
            elif not absolute.startswith(_LIBRARY_PATHS + _SYSTEM_PATHS) and path.is_file():
                label = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
                with suppress(OSError):  # an error here would fail the user's call
                    _get_loaded_module(spec).input_files.setdefault(f"file {label}", hash_file(path))

    sys.addaudithook(track_event)


def _find_caller(frame: FrameType | None, *, in_import: bool) -> ModuleSpec | None:
    """Return the user's module that neuroevo has called and on whose behalf `frame` runs, if there is one.

    A frame that belongs to an import counts only with `in_import`.
    """
    caller = None
    while frame:
        name, spec = str(frame.f_globals.get("__name__")), frame.f_globals.get("__spec__")
        if name.startswith("neuroevo.") or (name.startswith("importlib._bootstrap") and not (caller or in_import)):
            return caller
        if not caller and spec and spec.has_location and not spec.origin.startswith(_LIBRARY_PATHS):
            caller = spec
        frame = frame.f_back
    return None
