"""Parses the text of a YAML config file: its encoding, package header and number literals."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import yaml

from neuroevo.config.errors import NeuroevoError

AMBIGUOUS_NUMBER = re.compile(r"(?<![\w.])[-+]?[1-9]\d{0,2}\.000(?![\w.])")
"""A whole number under either reading of the point: decimal separator or thousands separator."""
_OCTAL_OR_SEXAGESIMAL = re.compile(r"[-+]?(0+[1-7][0-7]+|[1-9]\d*(:[0-5]?\d)+)")


class NumberLiteral(NamedTuple):
    """The `text` of an ambiguous number, and its dotted `key` within the file or override that contains it."""

    key: str
    text: str


def read_config_text(path: Path) -> str:
    """Return the text of the UTF-8, UTF-16 or UTF-32 file at `path`, without a byte order mark."""
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError as error:
        raise NeuroevoError(f"{path} is not UTF-8 ({error}). Save it as UTF-8.") from None


def parse_package_header(text: str) -> str | None:
    """Return the package that a `# @package` comment before the first YAML value of `text` names, or None."""
    for line in text.splitlines():
        if match := re.match(r"\s*(?:---\s+)?#+\s*@package\s+(\S+)", line):
            return match[1]
        if not re.fullmatch(r"\s*(---)?\s*(#.*)?|%.*", line):
            break
    return None


def find_ambiguous_numbers(root: yaml.Node | None, path: Path) -> list[NumberLiteral]:
    """Return the literals such as 1.000 in the YAML document `root`, which was read from `path`.

    Raises NeuroevoError for an integer that YAML 1.1 reads in base 8 or 60, such as 010.
    """
    literals = []
    for key, node in _iterate_scalars(root, ""):
        if node.style is not None:  # quoted or block text
            continue
        if _OCTAL_OR_SEXAGESIMAL.fullmatch(node.value) and not key.startswith("hydra.launcher."):
            raise NeuroevoError(
                f"{path}, line {node.start_mark.line + 1}: YAML reads {key}: {node.value} as "
                f"{yaml.safe_load(node.value)}. Write a plain decimal number, or quote it if it is text."
            )
        if AMBIGUOUS_NUMBER.fullmatch(node.value):
            literals.append(NumberLiteral(key.removeprefix("hydra.sweeper.params.").lstrip("+"), node.value))
    return literals


def _iterate_scalars(node: yaml.Node | None, key: str) -> Iterator[tuple[str, yaml.ScalarNode]]:
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            yield from _iterate_scalars(value, f"{key}.{name.value}".lstrip("."))
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            yield from _iterate_scalars(value, key)
    elif isinstance(node, yaml.ScalarNode):
        yield key, node
