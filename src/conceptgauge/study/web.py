"""The routes. Every address in a page is relative, so the study can sit under any path of a proxy."""

import re
import secrets
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.requests import ClientDisconnect

from conceptgauge.study.database import Database, Participant, Refused
from conceptgauge.study.manifest import Study
from conceptgauge.study.pages import ASSET_TYPES, Pages
from conceptgauge.study.prolific import LINK_FIELDS, BrokenLink, Prolific
from conceptgauge.study.steps import Step, advance, steps_for

_COOKIE = "conceptgauge_study"
_COOKIE_SECONDS = 14 * 24 * 3600
_LARGEST_BODY = 2048
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'self'; script-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}
_CACHED = _HEADERS | {"Cache-Control": "private, max-age=3600"}


def _once_each(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    fields = list(pairs)
    if len(dict(fields)) < len(fields):
        raise HTTPException(400)
    return dict(fields)


async def _read_form(request: Request) -> dict[str, str]:
    if request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none"):
        raise HTTPException(403)
    if request.headers.get("content-type", "").split(";")[0].strip().lower() != "application/x-www-form-urlencoded":
        raise HTTPException(415)
    body = b""
    try:
        async for chunk in request.stream():
            if len(body := body + chunk) > _LARGEST_BODY:
                raise HTTPException(413)
        return _once_each(parse_qsl(body.decode("ascii"), keep_blank_values=True, strict_parsing=True))
    except (ValueError, ClientDisconnect):
        raise HTTPException(400) from None


Form = Annotated[dict[str, str], Depends(_read_form)]


def _token(request: Request) -> str | None:
    token = request.cookies.get(_COOKIE, "")
    return token if re.fullmatch(r"[0-9a-f]{48}", token) else None


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise HTTPException(400)
    return int(text)


def _page(html: str, status: int = 200) -> Response:
    return HTMLResponse(html, status, _HEADERS)


def _link(request: Request) -> Prolific:
    return Prolific.read(request.query_params.multi_items())


def _go_on(link: Prolific) -> Response:
    return RedirectResponse("./" + link.query(), 303, _HEADERS)


class _Routes:
    def __init__(self, study: Study, database: Database) -> None:
        self._study, self._database, self._pages = study, database, Pages(study.manifest)
        self._steps_for = lru_cache(2048)(lambda condition, number: steps_for(study.manifest, condition, number))
        # The furthest page that each person was sent. An answer to a later one does not count.
        self._sent: dict[int, int] = {}

    def _steps(self, person: Participant) -> list[Step]:
        return self._steps_for(person.condition, person.number)

    def _enrolled(self, request: Request) -> Participant | None:
        token = _token(request)
        return self._database.find(token) if token else None

    def _person(self, request: Request) -> Participant:
        if (person := self._enrolled(request)) is None:
            raise HTTPException(403)
        return person

    def _due_page(self, person: Participant, status: int = 200) -> Response:
        self._sent[person.number] = max(person.position, self._sent.get(person.number, 0))
        return _page(self._pages.step(person, self._steps(person)), status)

    def _check_link(self, link: Prolific) -> None:
        if link.pid is None and self._study.manifest.design.prolific_only:
            raise BrokenLink

    def page(self, request: Request) -> Response:
        link, person = _link(request), self._enrolled(request)
        if person and (link.pid is None or link.is_person(person.link)):
            return self._due_page(person)
        self._check_link(link)
        try:
            self._database.check_admission(link)
        except Refused as refusal:
            return _page(self._pages.turned_away(refusal.ending, link))
        # The token is given out before consent, so that a repeated consent cannot enrol one browser twice.
        token = _token(request)
        if token is None or person:
            token = secrets.token_hex(24)
        response = _page(self._pages.consent(link))
        secure = request.url.scheme == "https"
        response.set_cookie(_COOKIE, token, max_age=_COOKIE_SECONDS, path=None, secure=secure, httponly=True)
        return response

    def start(self, request: Request, form: Form) -> Response:
        consent = form.pop("consent", None)
        if consent not in ("yes", "no") or not form.keys() <= set(LINK_FIELDS):
            raise HTTPException(400)
        link = Prolific.read([*form.items(), *request.query_params.multi_items()])
        person = self._enrolled(request)
        if person and link.pid and not link.is_person(person.link):
            return _go_on(link)  # another person has used this browser since the page was sent
        if consent == "no":
            return _page(self._declined(person, link))
        if person:
            return _go_on(person.link)
        self._check_link(link)
        try:
            if (token := _token(request)) is None:
                self._database.check_admission(link)
                raise HTTPException(403)
            self._database.enrol(token, link)
        except Refused as refusal:
            return _page(self._pages.turned_away(refusal.ending, link), 409)
        return _go_on(link)

    def _declined(self, person: Participant | None, link: Prolific) -> str:
        if person:
            return self._pages.declined_after_start(person, recognised=True)
        if earlier := self._database.find_by_link(link):
            return self._pages.declined_after_start(earlier, recognised=link.is_submission(earlier.link))
        return self._pages.turned_away("declined", link)

    def answer(self, request: Request, form: Form) -> Response:
        person, link = self._person(request), _link(request)
        if link.pid and not link.is_person(person.link):
            return _go_on(link)  # the page is that of an earlier person at this browser
        position = _number(form.pop("position", ""))
        if position < person.position:  # a repeat: the first answer stands
            return _go_on(person.link)
        # After a restart nothing is known, and the page in the browser was sent before it.
        was_sent = self._sent.setdefault(person.number, person.position) == position
        if position > person.position or person.status != "active" or not was_sent:
            return self._due_page(person, 409)
        steps = self._steps(person)
        step = steps[position]
        if form.keys() != step.fields.keys() or any(_number(form[name]) >= n for name, n in step.fields.items()):
            raise HTTPException(400)
        values = [int(form[name]) for name in step.fields]
        self._database.record(person, step, values, *advance(self._study.manifest, steps, position, values))
        return _go_on(person.link)

    def reopened(self, request: Request) -> Response:
        """A browser that restores a tab may ask for the address of a form."""
        return _go_on(_link(request))

    def picture(self, request: Request, name: str) -> Response:
        person = self._person(request)
        if not self._pages.may_see(person, self._steps(person), name):
            raise HTTPException(404)
        return Response(self._study.pictures[name], headers=_CACHED, media_type="image/jpeg")

    def asset(self, name: str) -> Response:
        if name not in ASSET_TYPES:
            raise HTTPException(404)
        return Response(self._pages.assets[name], headers=_CACHED, media_type=ASSET_TYPES[name])

    def error(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, StarletteHTTPException)
        try:
            return _page(self._pages.error(_link(request)), error.status_code)
        except BrokenLink:
            return _page(self._pages.error(None), error.status_code)

    def broken_link(self, request: Request, error: Exception) -> Response:
        return _page(self._pages.error(None), 400)


def make_app(study: Study, database: Database) -> FastAPI:
    """The web application of one study."""
    routes = _Routes(study, database)
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.get("/")(routes.page)
    app.post("/start")(routes.start)
    app.post("/answer")(routes.answer)
    app.get("/start")(routes.reopened)
    app.get("/answer")(routes.reopened)
    app.get("/pictures/{name}")(routes.picture)
    app.get("/assets/{name}")(routes.asset)
    app.add_exception_handler(StarletteHTTPException, routes.error)
    app.add_exception_handler(BrokenLink, routes.broken_link)
    return app
