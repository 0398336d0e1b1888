"""A chart in the report's style, as SVG for the page and as PDF for a paper."""

import base64
import io
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator
from matplotlib.transforms import Bbox

from search.record.outputs import CHARTS
from search.report.fonts import font_for

BLUE, ORANGE, GREY, GREEN, INK = "#2563a8", "#d9590b", "#a9b0ba", "#8fb9a0", "#39414d"
WIDE, SMALL = (4.0, 2.9), (3.0, 2.3)
"""In inches."""

_LEGEND_SHARE = 0.8  # of the figure's width; the rest is the y axis's
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "captune",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}

# fontTools would log each table of each font that goes into a PDF.
logging.getLogger("fontTools.subset").setLevel(logging.WARNING)


@dataclass
class Chart:
    """A chart in both formats. `drawing` fills in `svg` and `pdf`."""

    title: str
    """Shown above the chart, and the PDF file's name. It is not drawn, so label both axes."""
    svg: bytes = b""
    pdf: bytes = b""

    @property
    def data_url(self) -> str:
        """The SVG as an image's source. Unlike inline SVG, an image cannot act on the page."""
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"

    @property
    def file(self) -> str:
        """The PDF's path within the run's folder."""
        words = re.findall(r"\w+", self.title.lower().replace("'", ""))
        return f"{CHARTS}/{'-'.join(words)}.pdf"


@contextmanager
def drawing(chart: Chart, inches: tuple[float, float] = WIDE) -> Iterator[Axes]:
    """Yield axes to draw on, and render them into `chart` when the block ends."""
    # matplotlib warns of letters that its font lacks, which the browser or another font will draw.
    # "default" undoes a user's own style, and the one that Optuna's plots leave behind.
    with style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=inches)
        yield (axes := figure.subplots())
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                _label_plainly(axis)
        # The layout's last digits differ from process to process, and an SVG's ids hash them.
        ConstrainedLayoutEngine().execute(figure)
        axes.set_position(Bbox(axes.get_position().get_points().round(4)))
        # With no dates in them, the same run always gives the same files.
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(svg := io.BytesIO(), format="svg", metadata=blank)
        for text in figure.findobj(Text):
            text.set_fontfamily(font_for(text.get_text().replace("\n", "")).name)
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    chart.svg, chart.pdf = svg.getvalue(), pdf.getvalue()


def legend(axes: Axes) -> None:
    """Add a legend above the chart, with each label once, in as many columns as fit."""
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    place: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0}
    place |= {"handlelength": 1.2, "columnspacing": 1.2}
    for columns in range(len(once), 0, -1):
        box = axes.legend(once.values(), once.keys(), ncols=columns, **place)
        if box.get_window_extent().width <= _LEGEND_SHARE * axes.figure.bbox.width:
            break


def _label_plainly(axis: Axis) -> None:
    """Label a log axis with plain numbers, and with more of them if it spans few powers of ten."""
    low, high = sorted(axis.get_view_interval())
    if high < 3 * low:
        axis.set_major_locator(MaxNLocator(4))
    else:
        between = (1, 2, 5) if high < 40 * low else (1, 3) if high < 300 * low else (1,)
        axis.set_major_locator(LogLocator(subs=between, numticks=7))
    axis.set_major_formatter(lambda number, _: f"{number:,.10g}")
    axis.set_minor_formatter("")
