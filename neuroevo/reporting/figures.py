"""The style and the class of all Matplotlib figures. None is registered with pyplot, whose state is the user's."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

_MATPLOTLIB_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "text.parse_math": False,  # users' names are not parsed as mathtext
    "pdf.fonttype": 42,  # many journals refuse Type 3 fonts
    "svg.fonttype": "none",  # labels stay editable text
    "svg.hashsalt": "neuroevo",  # with `_SAVE_OPTIONS`, equal figures give equal files
}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 2}},
    "pdf": {"metadata": {"CreationDate": None}},
    "svg": {"metadata": {"Date": None}},
}
FIGURE_WIDTH_INCHES = 9.8
_MAX_BINS = 1200  # about the width of a figure in pixels


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the reports' Matplotlib style, without mathtext or warnings about missing glyphs, inside the block."""
    with matplotlib.rc_context(_MATPLOTLIB_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


class StyledFigure(Figure):
    """A figure that keeps the reports' style when it is saved, and that a notebook displays without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        """Save the figure as Matplotlib's method does with `arguments` and `options`."""
        with use_report_style():
            super().savefig(*arguments, **options)

    def encode_image(self, file_format: str) -> bytes:
        """Return the content of this figure's file in `file_format`: "png", "pdf" or "svg"."""
        image = io.BytesIO()
        self.savefig(image, format=file_format, dpi=130, **_SAVE_OPTIONS[file_format])
        return image.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encode_image("png")


@contextmanager
def create_figure(panel_count: int, column_count: int = 2) -> Iterator[tuple[StyledFigure, list[Axes]]]:
    """Return a context in the reports' style that yields a figure of `panel_count` axes, `column_count` in a row."""
    column_count = min(column_count, panel_count)
    row_count = math.ceil(panel_count / column_count)
    with use_report_style():
        figure = StyledFigure(figsize=(FIGURE_WIDTH_INCHES, 0.4 + 2.8 * row_count), layout="constrained")
        grid = figure.add_gridspec(row_count, column_count)
        yield figure, [figure.add_subplot(grid[index]) for index in range(panel_count)]


def draw_curve(axes: Axes, curve: pd.Series, band: tuple[pd.Series, pd.Series] | None = None, **style: Any) -> Line2D:
    """Draw on `axes` the `curve`, indexed by step, in `style` and between the bounds of `band`. Return its line."""
    style = {"linewidth": 0.9, "marker": "o" if len(curve) == 1 else "", **style}
    [line] = axes.plot(_select_extremes(curve), **style)
    if band:
        bins = _assign_bins(curve)
        low, high = band[0].groupby(bins).min(), band[1].groupby(bins).max()
        axes.fill_between(low.index, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line


def _assign_bins(curve: "pd.Series[float]") -> "pd.Index[int]":
    """Return for each step of `curve` the first step of its bin. Up to `_MAX_BINS` steps, each is its own bin."""
    width = -(-len(curve) // _MAX_BINS)
    bins: pd.Index[int] = curve.index // width * width
    return bins


def _select_extremes(curve: "pd.Series[float]") -> "pd.Series[float]":
    """Return the lowest and highest point of each bin, which draw the same line as all points in bounded memory."""
    if len(curve) <= _MAX_BINS:
        return curve
    valid = curve.dropna()
    by_bin = valid.groupby(_assign_bins(curve)[curve.notna()])
    return valid.loc[sorted({*by_bin.idxmin(), *by_bin.idxmax()})]
