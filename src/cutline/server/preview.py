"""The author's preview: every item as a candidate receives it, with its name and key."""

import json
from typing import Any

from fastapi.responses import HTMLResponse

from cutline.server.edition import Edition
from cutline.server.templating import render_template
from cutline.server.translations import build_translation
from cutline.server.views import SkillView, build_question_view, lay_out_passage


def render_preview(edition: Edition, back_url: str | None = None) -> HTMLResponse:
    """Render the preview, with the candidate page's own templates and scripts.

    Parameters
    ----------
    edition
        The edition to display. The page contains all its keys.
    back_url
        The target of a link in the header, if any.

    Returns
    -------
    fastapi.responses.HTMLResponse
        The instructions, then each testlet or standalone item in the file's order, then any skills' texts.
    """
    content = edition.content
    skills = [
        SkillView(
            name=name,
            label=text.label or name,
            mastered=False,
            ready=True,
            advice=lay_out_passage(content, text.advice),
        )
        for name, text in content.skills.items()
    ]
    preview = {
        **content.model_dump(include={"title", "language", "minutes", "unanswered"}),
        "instructions": lay_out_passage(content, content.instructions),
        "translation": build_translation(content.language),
        "pages": _build_pages(edition),
        "skills": [skill.model_dump() for skill in skills],
    }
    return render_template("candidate-layout.html", preview=json.dumps(preview), back_url=back_url)


def _build_pages(edition: Edition) -> list[dict[str, Any]]:
    """Group the items by passage, and number them consecutively."""
    content = edition.content
    names_by_heading: dict[str, list[str]] = {}
    for name in content.items:
        testlet = edition.get_testlet(name)
        names_by_heading.setdefault(f"Passage {testlet}" if testlet else f"Item {name}", []).append(name)
    pages = []
    number = 0
    for heading, names in names_by_heading.items():
        questions = []
        for name in names:
            number += 1
            item = content.items[name]
            view = build_question_view(content, name, number)
            annotations = {"item": name, "key": item.describe_key(), "keyed_options": item.keyed_options}
            questions.append(view.model_dump() | annotations | {"pretest": item.pretest})
        passage = content.passages.get(edition.get_testlet(names[0]), "")
        pages.append({"name": heading, "passage": lay_out_passage(content, passage), "questions": questions})
    return pages
