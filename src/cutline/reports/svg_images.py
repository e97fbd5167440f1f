"""Drawing of charts and panel grids as SVG elements whose text is legible on a page and on a phone.

An SVG image scales with its container, and so does its text. A chart is therefore laid out twice, and the
style sheet displays the layout that suits the viewport. A panel grid consists of phone-width images, which
a wider viewport displays side by side.
"""

import hashlib
import io
import math
import re
import textwrap
from collections.abc import Sequence
from itertools import batched, combinations
from typing import NamedTuple

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from cutline.reports.page import Chart, PlotFunction

FIGURE_WIDTH = 7.0
"""The text width of a printed page, in inches."""
NARROW_WIDTH = FIGURE_WIDTH / 2
PANEL_COLUMN_COUNT = 2
MAX_PANEL_ROWS = 3
"""The maximum number of panel rows in one image. A page break can occur only between images."""
_ID_PATTERN = re.compile(r'(?: id="|href="#|url\(#)\w+(?=[^<>]*>)')
"""The definition of an id, or a reference to one, inside a tag."""
_CHARACTERS_PER_INCH = 14
_LINE_HEIGHT = 0.19
_MIN_PLOT_WIDTH = 1.3
_MIN_RIGHT_MARGIN = 0.2
_MAX_TICK_LABEL_CHARACTERS = 26
"""With longer y tick labels, less than `_MIN_PLOT_WIDTH` inches remain for the narrow layout's plot area."""


class ChartImages(NamedTuple):
    """The layouts of one chart.

    Attributes
    ----------
    wide
        The image for a page.
    narrow
        The image for a phone; None if its labels would overlap, in which case ``wide`` scrolls horizontally.
    """

    wide: Markup
    narrow: Markup | None


def render_chart(chart: Chart) -> ChartImages:
    """Draw a chart once, and lay it out at `FIGURE_WIDTH` and at `NARROW_WIDTH`.

    Parameters
    ----------
    chart
        The plot function and the height.

    Returns
    -------
    ChartImages
        The ``<svg>`` elements.
    """
    figure = Figure((FIGURE_WIDTH, chart.height), dpi=72, layout="constrained")
    FigureCanvasSVG(figure)  # Attaches itself, so that text is measured with SVG metrics.
    ax = figure.add_subplot()
    chart.plot_function(ax)
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)  # Otherwise saving draws the figure twice.
    wide = _render_svg(figure)
    longest_label = max((len(label.get_text()) for label in ax.get_yticklabels()), default=0)
    if longest_label > _MAX_TICK_LABEL_CHARACTERS:
        return ChartImages(wide, None)
    _narrow_figure(figure, ax)
    return ChartImages(wide, None if _has_overlapping_text(figure, ax) else _render_svg(figure))


def render_panels(plot_functions: Sequence[PlotFunction]) -> list[Markup]:
    """Draw small plots in images of `NARROW_WIDTH`.

    Parameters
    ----------
    plot_functions
        One function per panel. All use the same axis limits.

    Returns
    -------
    list of markupsafe.Markup
        The ``<svg>`` elements. There are at least two if the panels exceed one row, to fill a page's width.
    """
    row_count = min(max(math.ceil(len(plot_functions) / (2 * PANEL_COLUMN_COUNT)), 1), MAX_PANEL_ROWS)
    batches = batched(plot_functions, PANEL_COLUMN_COUNT * row_count, strict=False)
    return [_render_svg(_draw_panel_grid(batch)) for batch in batches]


def _narrow_figure(figure: Figure, ax: Axes) -> None:
    """Resize ``figure`` to `NARROW_WIDTH`, with the same margins plus the height of the wrapped labels.

    The plot area keeps its height, and so its y tick labels, which spares a second constrained layout.
    """
    boxes = [
        axes.get_position(original=True).transformed(Affine2D().scale(*figure.get_size_inches()))
        for axes in figure.axes
    ]
    plot_box = boxes[0]
    line_length = int(max(NARROW_WIDTH - plot_box.x0, _MIN_PLOT_WIDTH) * _CHARACTERS_PER_INCH)
    x_label_lines = textwrap.wrap(ax.get_xlabel(), line_length)
    ax.set_xlabel("\n".join(x_label_lines))
    added_bottom = _LINE_HEIGHT * max(len(x_label_lines) - 1, 0)
    height = figure.get_figheight() + added_bottom
    if legend := ax.get_legend():
        legend.remove()
        height = added_bottom + plot_box.y1 + _LINE_HEIGHT * (_add_narrow_legend(figure, ax) + 0.7)
    figure.set_size_inches(NARROW_WIDTH, height)
    reduction = FIGURE_WIDTH - NARROW_WIDTH
    right = min(plot_box.x1 - reduction, NARROW_WIDTH - _MIN_RIGHT_MARGIN)
    for axes, box in zip(figure.axes, boxes, strict=True):  # The axes after the first are color bars.
        left, width = (box.x0, right - box.x0) if axes is ax else (box.x0 - reduction, box.width)
        bottom = box.y0 + added_bottom
        axes.set_position((left / NARROW_WIDTH, bottom / height, width / NARROW_WIDTH, box.height / height))


def _add_narrow_legend(figure: Figure, ax: Axes) -> int:
    """Add the legend of ``ax`` above the whole figure, and return its number of lines."""
    handles, labels = ax.get_legend_handles_labels()
    line_length = int(NARROW_WIDTH * _CHARACTERS_PER_INCH)
    handle_length = 6  # In characters, with the padding.
    column_count = max(line_length // (max(map(len, labels), default=0) + handle_length), 1)
    labels = [textwrap.fill(label, line_length - handle_length) for label in labels]
    figure.legend(
        handles,
        labels,
        loc="upper left",
        borderaxespad=0.3,
        ncols=column_count,
        frameon=False,
        borderpad=0,
        columnspacing=1,
        labelspacing=0.3,
    )
    return math.ceil(sum(label.count("\n") + 1 for label in labels) / column_count)


def _has_overlapping_text(figure: Figure, ax: Axes) -> bool:
    """Test whether x tick labels or annotations overlap each other, or extend beyond the figure's sides."""
    lower, upper = sorted(ax.get_xlim())
    tick_labels = [label for label in ax.get_xticklabels() if lower <= label.get_position()[0] <= upper]
    groups: tuple[Sequence[Text], ...] = (tick_labels if ax.axison else [], list(ax.texts))
    for texts in groups:
        boxes = [text.get_window_extent().padded(0.4) for text in texts if text.get_text()]
        if any(box.x0 < 0 or box.x1 > figure.bbox.x1 for box in boxes):
            return True
        if any(first.overlaps(second) for first, second in combinations(boxes, 2)):
            return True
    return False


def _draw_panel_grid(plot_functions: Sequence[PlotFunction]) -> Figure:
    """Draw one panel per function, with axis labels only on the grid's left and bottom edges."""
    row_count = math.ceil(len(plot_functions) / PANEL_COLUMN_COUNT)
    height = 1.3 * row_count + 0.4
    figure = Figure((NARROW_WIDTH, height))
    margins = {"left": 0.19, "right": 0.985, "top": 1 - 0.22 / height, "bottom": 0.45 / height}
    grid = figure.add_gridspec(row_count, PANEL_COLUMN_COUNT, **margins, wspace=0.1, hspace=0.3)
    for panel_index, plot_function in enumerate(plot_functions):
        ax = figure.add_subplot(grid[panel_index])
        plot_function(ax)
        ax.locator_params(axis="x", nbins=4)
        # Fixed label positions spare measuring every tick label.
        ax.xaxis.set_label_coords(0.5, -0.26)
        ax.yaxis.set_label_coords(-0.37, 0.5)
        if panel_index % PANEL_COLUMN_COUNT != 0:
            ax.set_ylabel("")
            ax.tick_params(left=False, labelleft=False)
        if panel_index + PANEL_COLUMN_COUNT < len(plot_functions):
            ax.xaxis.set_visible(False)
    return figure


def _render_svg(figure: Figure) -> Markup:
    """Return ``figure`` as an ``<svg>`` element, marked safe because matplotlib escapes its text."""
    buffer = io.StringIO()
    figure.savefig(
        buffer, format="svg", dpi=100, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    document = buffer.getvalue()
    svg_element = document[document.index("<svg") :]
    # Group ids are removed because they would be duplicated across the figures of one page.
    svg_element = re.sub(r'<g id="[^"]*"', "<g", svg_element)
    # A reference to a hatch pattern of a hidden image draws nothing, so different images share no id.
    suffix = hashlib.sha256(svg_element.encode(errors="replace")).hexdigest()[:6]
    return Markup(_ID_PATTERN.sub(rf"\g<0>-{suffix}", svg_element))
