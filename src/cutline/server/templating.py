"""Rendering of the administrator's pages from the Jinja templates in ``templates/``."""

from datetime import UTC, datetime
from typing import Any

import jinja2
from fastapi.responses import HTMLResponse

from cutline.server.key_notation import isolate_answers

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("cutline.server"), autoescape=True, undefined=jinja2.StrictUndefined
)
_ENVIRONMENT.filters["isolate_answers"] = isolate_answers
_ENVIRONMENT.filters["utc"] = lambda unix_time, pattern="%Y-%m-%d %H:%M": format(
    datetime.fromtimestamp(unix_time, UTC), pattern
)


def render_template(template_name: str, status_code: int = 200, **context: Any) -> HTMLResponse:
    """Render a page, with HTML escaping of all values.

    Parameters
    ----------
    template_name
        The template's file name.
    status_code
        The response's HTTP status.
    **context
        The template's variables. The navigation bar appears only with ``csrf_token`` and ``title``.

    Returns
    -------
    fastapi.responses.HTMLResponse
        The page.
    """
    html = _ENVIRONMENT.get_template(template_name).render({"csrf_token": None} | context)
    return HTMLResponse(html, status_code)
