"""Rendering of a `Page` as one self-contained HTML document, with inline SVG and no scripts."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cutline.reports.figures.style import FOREGROUND, GRAY
from cutline.reports.glossary import get_column_definition
from cutline.reports.page import Block, Chart, Heading, Page, Panels, Table
from cutline.reports.svg_images import render_chart, render_panels

MAX_EXAMINEE_ROWS = 20
"""The row limit of a table that has a ``person`` column."""
MAX_TABLE_WIDTH = 104
"""The width of a printed table, in characters."""
MAX_CELL_WIDTH = 24
"""The number of characters above which the template wraps a cell."""
P_VALUE_COLUMNS = ("p", "p_adjusted", "p_shift", "p_chi_square", "p_bootstrap")
MISSING_CELL = "-"
NUMERIC_CELL_PATTERN = re.compile(r"[-+<\d.,e%() ]*|-?inf")
MATPLOTLIB_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "svg.fonttype": "none",  # <text> elements are searchable, and use the browser's fonts for every script.
    "svg.hashsalt": "cutline",
    "axes.edgecolor": GRAY,
    "axes.formatter.useoffset": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), FOREGROUND),
}


def render_page(page: Page, **template_variables: Any) -> str:
    """Draw a page's figures and render the ``report.html`` template.

    Parameters
    ----------
    page
        The report's content.
    **template_variables
        The template's other variables: ``warnings``, ``settings``, ``input_digests``, ``version`` and
        ``date``.

    Returns
    -------
    str
        The HTML document.
    """
    environment = Environment(
        loader=PackageLoader("cutline.reports", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    blocks: list[Block] = []
    for block in page.evidence:
        if isinstance(block, Table):
            blocks.extend(_split_wide_table(block))
        else:
            blocks.append(block)
    with matplotlib.style.context(["default", MATPLOTLIB_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        evidence = [_build_block_context(block) for block in blocks]
    return environment.get_template("report.html").render(page=page, evidence=evidence, **template_variables)


def _split_wide_table(table: Table) -> Iterator[Table]:
    """Split ``table`` into tables of at most ``MAX_TABLE_WIDTH``, each repeating the first column."""
    column_widths = []
    for name, column in table.frame.head(table.max_rows).items():
        header_segments = re.split("[_ ]", str(name))
        cells = [_format_table_cell(value, is_p_value=False) for value in column]
        content_width = max(map(len, header_segments + cells))
        column_widths.append(2 + min(content_width, MAX_CELL_WIDTH))
    column_groups = [[0]]
    for column_index in range(1, len(column_widths)):
        group_width = sum(column_widths[index] for index in column_groups[-1])
        if group_width + column_widths[column_index] > MAX_TABLE_WIDTH:
            column_groups.append([0])
        column_groups[-1].append(column_index)
    for group_index, column_indices in enumerate(column_groups):
        caption = table.caption if group_index == 0 else "The same table, continued."
        yield replace(table, frame=table.frame.iloc[:, column_indices], caption=caption)


def _build_block_context(block: Block) -> dict[str, Any]:
    """Return the template variables of ``block``, drawing its figures if it has any."""
    match block:
        case Heading(text):
            return {"kind": "heading", "text": text}
        case Chart():
            return {"kind": "chart", "images": render_chart(block), "caption": block.caption}
        case Panels(plot_functions, caption):
            return {"kind": "panels", "images": render_panels(plot_functions), "caption": caption}
        case Table():
            return _build_table_context(block)
    return {"kind": "text", "text": block}


def _build_table_context(table: Table) -> dict[str, Any]:
    """Return the template variables of ``table``: formatted cells, alignment and column definitions."""
    frame = table.frame
    displayed = frame.head(MAX_EXAMINEE_ROWS if "person" in frame else table.max_rows)
    formatted_columns = [
        [_format_table_cell(value, is_p_value=name in P_VALUE_COLUMNS) for value in column]
        for name, column in displayed.items()
    ]
    column_names = [str(name) for name in frame.columns]
    definitions = {name: table.definitions.get(name, get_column_definition(name)) for name in column_names}
    return {
        "kind": "table",
        "caption": table.caption,
        "column_names": column_names,
        "is_numeric": [all(map(NUMERIC_CELL_PATTERN.fullmatch, cells)) for cells in formatted_columns],
        "rows": list(zip(*formatted_columns, strict=True)),
        "omitted_row_count": len(frame) - len(displayed),
        "has_missing_values": any(MISSING_CELL in cells for cells in formatted_columns),
        "definitions": {name: definition for name, definition in definitions.items() if definition},
    }


def _format_table_cell(value: Any, *, is_p_value: bool) -> str:
    """Format ``value`` for display: floats to three decimals, and small p-values as ``<0.001``."""
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value))
    if pd.isna(value):
        return MISSING_CELL
    if is_p_value and isinstance(value, float) and value < 0.001:
        return "<0.001"
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:z,.3f}"
    return str(value)
