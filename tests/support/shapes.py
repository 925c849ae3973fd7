"""Run-time checks of the source's jaxtyping annotations.

jaxtyping's own import hook checks every call of every function, which doubles the time of a small step. This one wraps
only the functions that have a shape annotation, and checks each combination of shapes once.
"""

import functools
import inspect
import re
import sys
from importlib.machinery import PathFinder, SourceFileLoader

import numpy as np
import torch
from jaxtyping import AbstractArray, Shaped, jaxtyped


class ShapeError(AssertionError):
    """A tensor differs from its annotation."""


def check_shapes(function):
    """Return `function` with a check of its annotated tensors, after the call so that its own refusals come first."""
    try:
        annotations = function.__annotations__
    except (NameError, TypeError):  # resolvable only by the type checker
        return function
    annotations = {
        name: hint for name, hint in annotations.items() if isinstance(hint, type) and issubclass(hint, AbstractArray)
    }
    if not annotations:
        return function
    parameters, checked = list(inspect.signature(function).parameters), set()
    axis_names = {name for hint in annotations.values() for name in re.findall(r"\w+", hint.dim_str)}
    names = [*sorted(axis_names & {*parameters} - {*annotations}), *annotations]

    @functools.wraps(function)
    def call_function(*arguments, **options):
        result = function(*arguments, **options)
        values = {**dict(zip(parameters, arguments, strict=False)), **options, "return": result}
        key = tuple(_describe_value(values.get(name)) for name in names)
        if key not in checked:
            _compare_shapes(function, {name: values.get(name) for name in names}, annotations)
            checked.add(key)
        return result

    return call_function


def install_shape_checks(package):
    """Check the functions and methods of the modules of `package` that are imported from now on."""

    class Loader(SourceFileLoader):
        def exec_module(self, module):
            super().exec_module(module)
            _wrap_members(module, module.__name__)

    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            spec = super().find_spec(name, path, target) if name.startswith(f"{package}.") else None
            if spec and spec.origin:
                spec.loader = Loader(name, spec.origin)
            return spec

        @staticmethod
        def find_distributions(*_, **__):
            return ()

    sys.meta_path.insert(0, Finder)


def _describe_value(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return value.shape, value.dtype
    return value if type(value) is int else None


def _compare_shapes(function, values, annotations):
    """An integer argument fixes the size of the axis of the same name."""
    with jaxtyped("context"):
        for name, value in values.items():
            if name not in annotations:
                if type(value) is int:
                    isinstance(np.empty((value, 0)), Shaped[np.ndarray, f"{name} 0"])
            elif isinstance(value, torch.Tensor | np.ndarray) and not isinstance(value, annotations[name]):
                shapes = {name: _describe_value(value) for name, value in values.items()}
                raise ShapeError(f"{function.__qualname__}: {name} is not {annotations[name].__name__} in {shapes}")


def _wrap_members(namespace, module_name):
    for name, member in list(vars(namespace).items()):
        decorator = type(member) if isinstance(member, classmethod | staticmethod) else None
        function = member.__func__ if decorator else member
        if getattr(function, "__module__", None) != module_name:
            continue
        if inspect.isclass(function) and inspect.ismodule(namespace):
            _wrap_members(function, module_name)
        elif inspect.isfunction(function) and (wrapped := check_shapes(function)) is not function:
            setattr(namespace, name, decorator(wrapped) if decorator else wrapped)
