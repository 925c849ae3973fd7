"""Builds report.html from a sequence of tables and Matplotlib figures."""

import base64
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.axes import Axes

from neuroevo.reporting.figures import FIGURE_WIDTH_INCHES, StyledFigure, use_report_style
from neuroevo.reporting.tables import format_config
from neuroevo.storage.files import open_atomic, report_write_errors, write_text

FIGURE_FORMATS = ("png", "pdf", "svg")


class Page:
    """An HTML report in the output `directory`, headed by `title` and the highlighted `notes`."""

    def __init__(self, directory: Path, title: str, notes: Sequence[str] = ()) -> None:
        self._directory, self._title, self._notes = directory, title, notes
        self._sections: list[dict[str, Any]] = []  # the variables of page.html
        self._image_names: set[str] = set()

    def add_table(self, title: str, table: pd.DataFrame, caption: str = "", *, is_collapsed: bool = False) -> None:
        """Append `table` under `title` and `caption`. With `is_collapsed`, the reader must expand the section."""
        self._sections.append({"title": title, "caption": caption, "table": table, "is_collapsed": is_collapsed})

    @contextmanager
    def add_figure(
        self,
        name: str,
        title: str,
        caption: str = "",
        *,
        panel_count: int = 1,
        column_count: int = 3,
        row_height: float | None = None,
    ) -> Iterator[list[Axes]]:
        """Return a context that yields empty axes, and then appends their figure to the page.

        Args:
            name: The figure is also saved as figures/NAME.png, .pdf and .svg.
            title: The section's heading.
            caption: The text above the figure.
            panel_count: The number of axes.
            column_count: The maximum number of axes in a row.
            row_height: In inches. None selects it by the number of rows.
        """
        column_count = min(column_count, panel_count)
        row_count = math.ceil(panel_count / column_count)
        with use_report_style():
            # Fixed margins, in inches: automatic layout takes as long as the drawing.
            height = 0.1 + row_count * (row_height or (3.0 if row_count == 1 else 2.6))
            figure = StyledFigure(figsize=(FIGURE_WIDTH_INCHES, height))
            margins = {"left": 0.08, "right": 0.97, "bottom": 0.5 / height, "top": 1 - 0.32 / height}
            spacing = {"wspace": 0.2 + 0.04 * column_count, "hspace": 0.45}
            grid = figure.add_gridspec(row_count, column_count, **spacing, **margins)
            yield [figure.add_subplot(grid[index]) for index in range(panel_count)]
        name = re.sub(r"[^\w.-]+", "_", name)[:60]
        name += "" if name not in self._image_names else f"_{len(self._image_names)}"
        self._image_names.add(name)
        images = {file_format: figure.encode_image(file_format) for file_format in FIGURE_FORMATS}
        with report_write_errors(figure_directory := self._directory / "figures"):
            figure_directory.mkdir(exist_ok=True)
        for file_format, content in images.items():
            with open_atomic(figure_directory / f"{name}.{file_format}") as file:
                file.write(content)
        self._sections.append({"title": title, "caption": caption, "image": base64.b64encode(images["png"]).decode()})

    def write_html(self, config: Mapping[str, Any] | None = None) -> None:
        """Write report.html, with a last section for the run's `config` if there is one."""
        if config is not None:
            self.add_table("Config", format_config(config), is_collapsed=True)
        template = jinja2.Template(files(__package__).joinpath("page.html").read_text("utf-8"), autoescape=True)
        html = template.render(title=self._title, notes=self._notes, sections=self._sections)
        write_text(self._directory / "report.html", html)


def add_legend(axes: Axes, lines: Sequence[Any], labels: Sequence[str]) -> None:
    """Add a legend of `lines` and their `labels` above `axes`, where it covers no data."""
    axes.legend(
        lines, labels, loc="lower left", bbox_to_anchor=(0, 0.98), ncols=len(labels), borderaxespad=0, columnspacing=1
    )
