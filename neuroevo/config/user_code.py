"""Static inspection of users' subclasses, to find the config fields that their own code may read."""

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType

_LIBRARIES = {"neuroevo", "torch", "numpy", "scipy", "pandas", "networkx", "pydantic", "pydantic_core", "jaxtyping"}
_LIBRARIES |= sys.stdlib_module_names - {"__main__"}
REFLECTION_NAMES = {"getattr", "attrgetter", "vars", "__dict__", "model_dump", "to_dict", "iter_fields", "eval"}
"""Names through which code can read a field without naming it."""


def find_referenced_names(roots: Iterable[object]) -> set[str]:
    """Return the attribute names, global names and string constants in the user-defined code of `roots`.

    `roots` are classes or functions. The functions and classes that they refer to are included, transitively.
    """
    names: set[str] = set()
    pending: list[object] = list(roots)
    visited: dict[int, object] = {}
    while pending:
        item = pending.pop()
        if id(item) in visited:
            continue
        visited[id(item)] = item
        if isinstance(item, type):
            members = (member for base in item.__mro__ if _is_user_defined(base) for member in vars(base).items())
            # An annotation function names every field that the class declares.
            pending += (value for name, value in members if not name.startswith("__annotate"))
        elif isinstance(item, FunctionType):
            pending += _get_captured_values(item)
            if _is_user_defined(item):
                code_names = set(_list_code_names(item.__code__))
                names |= code_names
                for value in (item.__globals__.get(name) for name in code_names):
                    is_user_module = isinstance(value, ModuleType) and _is_user_defined(value)
                    pending += [vars(value).get(name) for name in code_names] if is_user_module else [value]
        elif isinstance(item, property):
            pending.append(item.fget)
        elif isinstance(item, staticmethod | classmethod | MethodType):
            pending.append(item.__func__)
        elif isinstance(item, functools.cached_property | functools.partial | functools.partialmethod):
            pending.append(item.func)
        elif isinstance(item, dict | list | tuple):
            pending += filter(callable, item.values() if isinstance(item, dict) else item)
        elif not isinstance(item, ModuleType):
            pending += [type(item), inspect.getattr_static(item, "__wrapped__", None)]
    return names


def _is_user_defined(item: type | FunctionType | ModuleType) -> bool:
    if isinstance(item, FunctionType):
        module_name = item.__globals__.get("__name__")  # functools.wraps replaces __module__
    else:
        module_name = item.__name__ if isinstance(item, ModuleType) else item.__module__
    package = str(module_name).partition(".")[0]
    # A class made by calling `type` or in `exec` reports the metaclass's module or builtins.
    is_dynamic_class = isinstance(item, type) and package in ("abc", "builtins") and hasattr(item, "model_fields")
    return is_dynamic_class or package not in _LIBRARIES


def _get_captured_values(function: FunctionType) -> list[object]:
    values: list[object] = [*(function.__defaults__ or ()), getattr(function, "__wrapped__", None)]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is empty
            values.append(cell.cell_contents)
    return values


def _list_code_names(item: object) -> Iterator[str]:
    """Yield the names and string constants in `item`, a code object or one of its constants, at any depth."""
    if isinstance(item, str):
        yield item
    elif isinstance(item, CodeType | tuple | frozenset):
        for child in (*item.co_names, *item.co_consts) if isinstance(item, CodeType) else item:
            yield from _list_code_names(child)
