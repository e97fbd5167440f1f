"""Each chart has a layout whose text is legible on a phone."""

import re

import matplotlib.style
import pytest

from cutline.reports.figures.style import add_legend
from cutline.reports.page import Chart
from cutline.reports.render import MATPLOTLIB_STYLE
from cutline.reports.svg_images import render_chart

PHONE_CONTENT_WIDTH = 328


def render_bars(labels):
    def plot_bars(ax):
        ax.bar(labels, 1, hatch="//", label="url(#name)")
        add_legend(ax)

    with matplotlib.style.context(MATPLOTLIB_STYLE):
        return render_chart(Chart(plot_bars, ""))


def test_narrow_layout_has_legible_text_and_its_own_ids():
    images = render_bars(["one", "two"])
    width = float(re.search(r'viewBox="0 0 ([\d.]+)', images.narrow)[1])
    font_sizes = [float(size) for size in re.findall(r"font-size: ([\d.]+)px", images.narrow)]
    assert min(font_sizes) * PHONE_CONTENT_WIDTH / width >= 11
    wide_ids, narrow_ids = (set(re.findall(r' id="([^"]+)"', image)) for image in images)
    assert wide_ids.isdisjoint(narrow_ids)
    assert set(re.findall(r"url\(#([^)]+)\)", images.narrow)) - narrow_ids == {"name"}


@pytest.mark.parametrize(("count", "is_narrow"), [(2, True), (8, False)])
def test_overlapping_labels_have_no_narrow_layout(count, is_narrow):
    images = render_bars([f"category {number}" for number in range(count)])
    assert (images.narrow is not None) == is_narrow
