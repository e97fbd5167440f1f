"""The administrator's pages that amend the record: rescoring an item and erasing a person."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, Request
from fastapi.responses import RedirectResponse, Response

from cutline.errors import InputError
from cutline.server.admin_queries import list_erasures, list_retake_offers
from cutline.server.erasure import erase_person, purge_erased_rows
from cutline.server.errors import NotFoundError
from cutline.server.key_notation import MAX_KEY_LENGTH
from cutline.server.rescoring import rescore_item
from cutline.server.roster import MAX_CANDIDATES, SingleLineText
from cutline.server.routes.page_renderer import PageRenderer


@dataclass(frozen=True)
class RescoreForm:
    """The fields of the rescoring form.

    Attributes
    ----------
    item, reason, edition, apply
        As for `rescore`. An empty ``edition`` is the default.
    key
        An option's letter or ``drop``; or ``replace`` or ``accept``, which use ``answer``.
    answer
        The new key, or the answer to accept.
    score
        The score of an accepted answer; None for the item's maximum.
    """

    item: Annotated[SingleLineText, Form()] = ""
    key: Annotated[str, Form()] = ""
    answer: Annotated[str, Form(max_length=MAX_KEY_LENGTH)] = ""
    score: Annotated[int | None, Form()] = None
    reason: Annotated[str, Form()] = ""
    edition: Annotated[SingleLineText, Form()] = ""
    apply: Annotated[bool, Form()] = False


def create_amendment_pages_router(renderer: PageRenderer) -> APIRouter:
    """Build ``/rescore`` and ``/erase``.

    Parameters
    ----------
    renderer
        The source of the service and of the pages' common parts.

    Returns
    -------
    fastapi.APIRouter
        Routes without a session check, which the including router supplies.
    """
    router = APIRouter()
    service, repository = renderer.service, renderer.service.repository

    def render_rescore_form(
        request: Request, form: RescoreForm, status_code: int = 200, error: str = ""
    ) -> Response:
        """Render the form above the earlier corrections and the tests that they left incomplete."""
        editions = [service.get_edition(edition_id) for edition_id in repository.list_edition_ids()]
        items = {**edition.content.items for edition in (service.get_edition(), *editions)}
        return renderer.render_page(
            request,
            "rescore.html",
            status_code,
            form=form,
            error=error,
            item_names=list(items),
            letters=sorted(
                {*item.options for edition in editions for item in edition.content.items.values()}
            ),
            editions=editions,
            corrections=service.editions.corrections,
            incomplete=list_retake_offers(repository, MAX_CANDIDATES) if service.editions.corrections else [],
        )

    def render_erase_form(request: Request, status_code: int = 200, **context: Any) -> Response:
        """Render the form, with any preview or error in ``context``, above the earlier erasures."""
        context = {"error": "", "erasure": None, "person": ""} | context
        return renderer.render_page(
            request, "erase.html", status_code, erasures=list_erasures(repository), **context
        )

    @router.get("/rescore")
    def show_rescore_form(request: Request, item: SingleLineText = "") -> Response:
        """Render the form, with ``item`` selected."""
        return render_rescore_form(request, RescoreForm(item))

    @router.post("/rescore", dependencies=renderer.form_dependencies)
    def submit_correction(request: Request, form: Annotated[RescoreForm, Depends()]) -> Response:
        """Render the effect of a correction, which is stored if the form says so."""
        try:
            if form.answer and form.key not in ("replace", "accept"):
                raise InputError(f"The correction does not use the answer {form.answer!r}. Change either.")
            result = rescore_item(
                service,
                item=form.item,
                key={"replace": form.answer, "accept": None, "drop": None}.get(form.key, form.key),
                accept=form.answer if form.key == "accept" else None,
                score=form.score,
                drop=form.key == "drop",
                reason=form.reason,
                edition=form.edition or None,
                apply=form.apply,
            )
        except InputError as error:
            return render_rescore_form(request, form, 422, str(error))
        return renderer.render_page(request, "rescore-result.html", form=form, result=result)

    @router.get("/erase")
    def show_erase_form(request: Request) -> Response:
        """Render the empty form."""
        return render_erase_form(request)

    @router.post("/erase", dependencies=renderer.form_dependencies)
    def submit_erasure(
        request: Request,
        person: Annotated[SingleLineText, Form()] = "",
        apply: Annotated[bool, Form()] = False,
    ) -> Response:
        """Render what an erasure removes, or apply it. The id is in the body, so that no log records it."""
        try:
            erasure = erase_person(service, person.strip(), apply=apply)
        except InputError as error:
            is_unknown = isinstance(error, NotFoundError)
            return render_erase_form(
                request, 404 if is_unknown else 409, error=str(error), person=person * is_unknown
            )
        return render_erase_form(request, erasure=erasure)

    @router.post("/erase/complete", dependencies=renderer.form_dependencies)
    def complete_erasures() -> Response:
        """Clear the database's files after an interrupted erasure."""
        purge_erased_rows(service)
        return RedirectResponse("/admin/erase", 303)

    return router
