"""Conversion of a table's parameter columns to a space and a matrix of unit coordinates."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64

from neuroevo.calibration.space import Choice, Dimension, Space
from neuroevo.calibration.tables.blanks import analyze_blanks
from neuroevo.calibration.tables.columns import is_constant
from neuroevo.calibration.tables.encoding import encode_column, infer_dimension, is_categorical
from neuroevo.calibration.tables.layout import format_names, normalize_name
from neuroevo.config.errors import ConfigError


class Design(NamedTuple):
    """A `space`, the `units` of every row in it, and the mask of the rows that are `usable`."""

    space: Space
    units: Float64[np.ndarray, "rows parameters"]
    usable: Bool[np.ndarray, " rows"]


def build_design(
    columns: Mapping[str, pd.Series], declared: Space, succeeded: Bool[np.ndarray, " rows"], notes: list[str]
) -> Design:
    """Encode the normalized `columns`, and append to `notes` how blanks and excluded rows were treated.

    `declared` holds the dimensions that are not to be inferred. `succeeded` masks the rows with a finite target.

    An inactive parameter has no effect whatever its value, so its blanks are filled with independent uniform draws.
    That keeps it independent of the parameter that deactivates it, whose effect it would otherwise absorb.
    """
    nullable = [name for name, spec in declared.items() if isinstance(spec, Choice) and None in spec.options]
    blanks = analyze_blanks(
        {name: column.fillna("None") if name in nullable else column for name, column in columns.items()}, succeeded
    )
    usable = np.ones(len(succeeded), bool)
    space: dict[str, Dimension] = {}
    units = []
    for name, column in columns.items():
        blank = column.isna().to_numpy() & (name not in nullable)
        blank_is_level = name in blanks.optional and name not in declared and is_categorical(column)
        if not blank_is_level and name not in declared and is_constant(column.dropna()):
            notes.append(f"Excluded column: {name} (constant where it is not blank).")
            continue
        space[name] = declared.get(name) or infer_dimension(column, blank_is_level=blank_is_level)
        encoded = encode_column(column, space[name])
        if (outside := np.isnan(encoded) & ~blank).any():
            if outside[~blank].all():
                raise ConfigError(f"space.{name}", f": contains no value of the column, such as {column.iloc[0]!r:.40}")
            notes.append(f"{outside.sum()} rows with {name} outside its stated range or choices are excluded.")
            usable &= ~outside
        generator = np.random.default_rng(list(normalize_name(name).encode()))  # independent of the column order
        units.append(np.where(np.isnan(encoded), generator.random(len(encoded)), encoded))
        prefix = f"{name} is blank in {blank.sum()} rows"
        if name in blanks.conditional:
            parents = " and ".join(blanks.conditional[name])
            notes.append(
                f"{prefix}, depending on {parents}. It counts as inactive there, and its relevance averages over "
                "active and inactive settings."
            )
        elif name in blanks.missing:
            notes.append(f"{prefix}, which are excluded.")
            usable &= ~blank
        elif blank_is_level:
            notes.append(f"{prefix}, which count as its choice None.")
        elif name in blanks.optional:
            indicator = f"{name} is blank"
            while indicator in columns:
                indicator += "_"
            space[indicator] = Choice(False, True)
            units.append(np.where(blank, 0.75, 0.25))
            notes.append(
                f"{prefix}, and no other column determines where. It counts as inactive there, switched by the added "
                f"parameter {indicator!r}. If the values are only unknown, its relevance is too low: drop the rows."
            )
    if not space:
        raise ConfigError("parameters", ": every column is constant where it is not blank")
    if logarithmic := [name for name in space if name not in declared and space[name].to_dict().get("log")]:
        notes.append(f"Inferred to be log-scaled: {format_names(logarithmic)}. To change a scale, state it in space.")
    return Design(space, np.stack(units, 1), usable)
