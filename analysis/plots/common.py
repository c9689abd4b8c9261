"""The style that all figures share, and saving a figure with its data."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from bitspeak_core.csv_format import format_csv_rows

CsvRows = Iterable[Sequence[Any]]  # the header, then the data rows

# The Okabe-Ito palette, which is distinguishable with any kind of color blindness.
COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442"]
GRAY = "#777777"
# Color is never the only difference between two series.
MARKERS = "os^vDPX*"
LINE_STYLES = ["-", "--", "-.", ":"] * 2
TICK_STEPS = [1, 2, 5, 10]  # axis ticks are multiples of one of these times a power of 10
FRACTION_LIMITS = (-0.03, 1.03)  # for an axis from 0 to 1, so that no marker is clipped
RC_PARAMS: Any = {
    "axes.prop_cycle": f"cycler(color={COLORS})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # a fixed position avoids measuring every tick label
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # TrueType: publishers reject Type 3. Each extra font is slow to embed
    "savefig.dpi": 150,
    "svg.fonttype": "none",
    "svg.hashsalt": "bitspeak",
    "text.parse_math": False,  # a dollar sign in a user's label is not math
}


@contextmanager
def create_figure(
    stem: Path,
    data: CsvRows | None,
    size: tuple[float, float] = (5.2, 3.7),
    png: bool = True,
    **figure_options: Any,
) -> Iterator[Figure]:
    """Yield an empty figure, and save it on exit.

    The user's Matplotlib settings do not apply to it, and are restored afterwards.

    Args:
        stem: the output path without a suffix. The figure is saved as SVG and PDF.
        data: the plotted values, which are saved as CSV. None saves no CSV file.
        size: width and height in inches.
        png: whether to save a PNG file too.
        **figure_options: passed to `Figure`.
    """
    with matplotlib.style.context(["default", RC_PARAMS]), warnings.catch_warnings():
        # The SVG stores text as text, so it is complete even if the font lacks a glyph.
        warnings.filterwarnings("ignore", "Glyph")
        figure = Figure(figsize=size, **figure_options)
        yield figure
        figure.savefig(f"{stem}.svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine("none")  # the first save has computed the layout
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
        if png:
            figure.savefig(f"{stem}.png", pil_kwargs={"compress_level": 2})
    if data is not None:
        Path(f"{stem}.csv").write_text(format_csv_rows(data), encoding="utf-8")


def tabulate_curves(header: Sequence[str], curves: Mapping[str, Sequence[Any]]) -> CsvRows:
    """Yield `header`, then one row per point: its curve's name and its coordinates.

    Args:
        header: the column names.
        curves: for each curve, one [points] array per coordinate.
    """
    yield header
    for name, columns in curves.items():
        column_lists = [np.asarray(column).tolist() for column in columns]
        for point in zip(*column_lists, strict=True):
            yield (name, *point)


def tabulate_matrix(
    corner_label: str, row_labels: Iterable[Any], column_labels: Iterable[Any], values: Any
) -> CsvRows:
    """Yield a header, then each row of the [rows, columns] array `values` after its label."""
    yield [corner_label, *column_labels]
    for label, row in zip(row_labels, values.tolist(), strict=True):
        yield [label, *row]


def draw_baseline(axes: Any, value: float, label: str, style: str = "--") -> None:
    """Draw a gray horizontal line at `value`."""
    axes.axhline(value, color=GRAY, linestyle=style, linewidth=1, label=label)
