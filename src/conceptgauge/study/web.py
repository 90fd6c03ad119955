"""The routes. Every address in a page is relative, so the study can sit under any path of a proxy."""

import re
import secrets
from collections.abc import Iterable, Mapping
from functools import lru_cache
from importlib import resources
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.exceptions import HTTPException as StarletteHTTPException
from starlette.requests import ClientDisconnect

from conceptgauge.study.database import Database, Participant, Prolific, Refused
from conceptgauge.study.manifest import Study
from conceptgauge.study.pages import Pages
from conceptgauge.study.steps import Step, advance, steps_for

_COOKIE = "conceptgauge_study"
_COOKIE_SECONDS = 14 * 24 * 3600
_LARGEST_BODY = 2048
_LINK_FIELDS = ("PROLIFIC_PID", "STUDY_ID", "SESSION_ID")
_ASSETS = {"study.css": "text/css", "study.js": "text/javascript"}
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


def _prolific(fields: Mapping[str, str]) -> Prolific:
    if fields and ("PROLIFIC_PID" not in fields or not fields.keys() <= set(_LINK_FIELDS)):
        raise HTTPException(400)
    if not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", value) for value in fields.values()):
        raise HTTPException(400)
    return Prolific(*map(fields.get, _LINK_FIELDS))


def _token(request: Request) -> str | None:
    token = request.cookies.get(_COOKIE, "")
    return token if re.fullmatch(r"[0-9a-f]{48}", token) else None


def _number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text):
        raise HTTPException(400)
    return int(text)


def _page(html: str, status: int = 200) -> Response:
    return HTMLResponse(html, status, _HEADERS)


class _Routes:
    def __init__(self, study: Study, database: Database) -> None:
        self._study, self._database, self._pages = study, database, Pages(study.manifest)
        self._steps_for = lru_cache(2048)(lambda condition, number: steps_for(study.manifest, condition, number))

    def _steps(self, person: Participant) -> list[Step]:
        return self._steps_for(person.condition, person.number)

    def _person(self, request: Request) -> Participant:
        token = _token(request)
        if token is None or (person := self._database.find(token)) is None:
            raise HTTPException(403)
        return person

    def _conflict(self, request: Request) -> Response:
        """A repeated or out-of-order request changes nothing, and is shown the page that is due."""
        person = self._person(request)
        return _page(self._pages.step(person, self._steps(person)), 409)

    def page(self, request: Request) -> Response:
        link = _once_each((key, value) for key, value in request.query_params.multi_items() if key in _LINK_FIELDS)
        prolific, token = _prolific(link), _token(request)
        person = self._database.find(token) if token else None
        if person and prolific.pid in (None, person.prolific_pid):
            return _page(self._pages.step(person, self._steps(person)))
        # The token is given out before consent, so that a repeated consent cannot enrol one browser twice.
        response = _page(self._pages.consent(link))
        response.set_cookie(
            _COOKIE,
            token if token and not person else secrets.token_hex(24),
            max_age=_COOKIE_SECONDS,
            path=None,
            secure=request.url.scheme == "https",
            httponly=True,
        )
        return response

    def start(self, request: Request, form: Form) -> Response:
        consent, prolific = form.pop("consent", None), _prolific(form)
        if consent not in ("yes", "no"):
            raise HTTPException(400)
        token = _token(request)
        if token and self._database.find(token):
            return self._conflict(request)
        if consent == "no":
            return _page(self._pages.message("declined"))
        if token is None:
            raise HTTPException(403)
        try:
            enrolled = self._database.enrol(token, prolific)
        except Refused as refusal:
            return _page(self._pages.message(str(refusal)), 409)
        return RedirectResponse("./", 303, _HEADERS) if enrolled else self._conflict(request)

    def answer(self, request: Request, form: Form) -> Response:
        person = self._person(request)
        steps = self._steps(person)
        step = steps[person.position]
        if _number(form.pop("position", "")) != person.position or step.kind == "end":
            return self._conflict(request)
        if form.keys() != step.fields.keys() or any(_number(form[name]) >= n for name, n in step.fields.items()):
            raise HTTPException(400)
        values = [int(form[name]) for name in step.fields]
        stored = self._database.record(
            person, step, values, *advance(self._study.manifest, steps, person.position, values)
        )
        return RedirectResponse("./", 303, _HEADERS) if stored else self._conflict(request)

    def picture(self, request: Request, name: str) -> Response:
        person = self._person(request)
        if not self._pages.may_see(person, self._steps(person), name):
            raise HTTPException(404)
        return Response(self._study.pictures[name], headers=_CACHED, media_type="image/jpeg")

    def asset(self, name: str) -> Response:
        if name not in _ASSETS:
            raise HTTPException(404)
        content = resources.files("conceptgauge.study").joinpath("assets", name).read_bytes()
        return Response(content, headers=_CACHED, media_type=_ASSETS[name])

    def error(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, StarletteHTTPException)
        return _page(self._pages.message("error"), error.status_code)


def make_app(study: Study, database: Database) -> FastAPI:
    routes = _Routes(study, database)
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.get("/")(routes.page)
    app.post("/start")(routes.start)
    app.post("/answer")(routes.answer)
    app.get("/pictures/{name}")(routes.picture)
    app.get("/assets/{name}")(routes.asset)
    app.add_exception_handler(StarletteHTTPException, routes.error)
    return app
