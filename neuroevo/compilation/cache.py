"""The cache of steps compiled for the CPU, in the user's cache directory.

A package is named by a hash of its graph and of everything else that determines its machine code, and it appears by an
atomic rename. So an entry is never stale or partial, and deleting any entry at any time is safe.
"""

import atexit
import functools
import hashlib
import os
import pickle
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

import torch

from neuroevo.compilation.errors import CompileError
from neuroevo.compilation.graph import GraphFunction, StepGraph
from neuroevo.compilation.native import load_function

CACHE_VARIABLE = "NEUROEVO_CACHE_DIR"
NO_COMPILER_MESSAGE = "no C++ compiler was found (install g++, or name one in the variable CXX)"
MAX_CACHE_BYTES = 500_000_000  # several hundred steps
_LOCK_TIMEOUT_SECONDS = 180  # after it, a process compiles for itself
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")


def find_compiler() -> str | None:
    """Return the path of the C++ compiler that Inductor would use, which the variable CXX overrides, or None."""
    return shutil.which(os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")))


def get_cache_directory() -> Path:
    """Return the existing directory of the compiled steps: the user's, or a temporary one if that is not writable."""
    import platformdirs  # CUDA images lack it, and do not need it

    directory = Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_path("neuroevo")) / "steps"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return Path(_create_temporary_directory().name)
    return directory


def load_compiled_step(graph: StepGraph) -> GraphFunction:
    """Return the CPU `graph` as machine code, compiled first unless it is in the cache."""
    import filelock

    if not (compiler := find_compiler()):
        raise CompileError(NO_COMPILER_MESSAGE)
    key = hashlib.sha256(f"{graph.digest} {_describe_toolchain(compiler)}".encode()).hexdigest()
    path = get_cache_directory() / f"{key}.pt2"
    with suppress(OSError, zipfile.BadZipFile):
        return _load_package(path, graph)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # the lock only saves work, and some file systems have none
            stack.enter_context(filelock.FileLock(path.with_suffix(".lock"), _LOCK_TIMEOUT_SECONDS))
        with suppress(OSError, zipfile.BadZipFile):
            return _load_package(path, graph)
        try:
            evict_entries(path.parent, MAX_CACHE_BYTES)
            _compile_package(graph, path)
            return _load_package(path, graph)
        except OSError as error:
            raise CompileError(f"the compiled step cannot be stored in {path.parent}: {error}") from error


def evict_entries(directory: Path, max_bytes: int) -> None:
    """Delete the least recently used files in `directory` until the others total at most `max_bytes`."""
    entries = []
    for path in (path for pattern in ("*.pt2", "*.lock") for path in directory.glob(pattern)):
        with suppress(FileNotFoundError):  # another process has evicted it
            entries.append((path.stat(), path))
    total_bytes = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total_bytes += status.st_size
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)


@functools.cache
def _describe_toolchain(compiler: str) -> str:
    """Return a text that differs if the `compiler`, torch, the CPU or this package would give other machine code."""
    version = subprocess.run([compiler, "--version"], capture_output=True, check=False).stdout
    sources = sorted([*(_PACKAGE_DIRECTORY / "compilation").glob("*.py"), _PACKAGE_DIRECTORY / "core/operators.py"])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    torch_build = torch.__version__, torch.version.git_version, torch.backends.cpu.get_cpu_capability()
    return repr((version, digest, torch_build, sys.platform, platform.machine(), platform.libc_ver(), _describe_cpu()))


def _describe_cpu() -> list[str]:
    """Return the CPU's model and instruction sets, for which the code is compiled. Off Linux, the host stands in."""
    if sys.platform != "linux":
        return [platform.node()]
    lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    return [line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS]


def _compile_package(graph: StepGraph, path: Path) -> None:
    print("Compiling the step, which takes about half a minute. Later runs reuse it.", file=sys.stderr, flush=True)
    # Inductor reads its settings from the environment, where the cache key would not see them.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TORCHINDUCTOR_")}
    environment["PYTHONPATH"] = os.pathsep.join([str(_PACKAGE_DIRECTORY.parent), *filter(None, sys.path)])
    command = [sys.executable, "-P", "-m", "neuroevo.compilation.inductor", str(path)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env=environment) as process:
        atexit.register(process.terminate)
        output = process.communicate(pickle.dumps(graph))[0].decode(errors="replace").strip()
        atexit.unregister(process.terminate)
    if process.returncode:
        raise CompileError(f"the compiler failed with exit code {process.returncode}: {output[-500:]}")


def _load_package(path: Path, graph: StepGraph) -> GraphFunction:
    """Raises BadZipFile for a damaged file, whose checksums the extraction verifies."""
    with tempfile.TemporaryDirectory() as directory, zipfile.ZipFile(path) as archive:
        archive.extractall(directory)
        try:
            function = load_function(Path(directory), graph)
        except RuntimeError as error:
            raise CompileError(f"the compiled step {path} cannot be loaded: {error}") from error
    with suppress(OSError):
        path.touch()
    return function


@functools.cache
def _create_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="neuroevo-")
