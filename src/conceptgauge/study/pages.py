"""What a participant's browser receives. Templates get pictures, words and names only, never a test item."""

import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from conceptgauge.study.database import Participant
from conceptgauge.study.manifest import Condition, Item, Manifest
from conceptgauge.study.prolific import Ending, Prolific, WayOut, way_out
from conceptgauge.study.steps import Step
from conceptgauge.study.words import marked_words, pieces

ASSET_TYPES = {"study.css": "text/css", "study.js": "text/javascript"}
_TEMPLATE_OF = {"practice": "test", "catch": "test"}
_MARKS = [f"m{line}{more}" for more in ("", " over", " bold", " over bold") for line in range(5)]


class Pages:
    """The HTML of one study's pages."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._design, self._texts = manifest, manifest.design, manifest.design.texts
        folder = resources.files("conceptgauge.study").joinpath("assets")
        self.assets = {name: folder.joinpath(name).read_bytes() for name in ASSET_TYPES}
        self._templates = Environment(
            loader=PackageLoader("conceptgauge.study"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.globals.update(
            t=self._texts,
            classes=manifest.classes,
            pieces=pieces,
            marked_words=marked_words,
            # Or a browser would keep the style and script of the release before an upgrade.
            assets_version=hashlib.sha256(b"".join(self.assets.values())).hexdigest()[:8],
        )

    def _render(self, template: str, values: dict[str, Any]) -> str:
        common = {"progress": None, "pseudonym": None}
        return self._templates.get_template(f"{template}.html").render(common | values)

    def consent(self, link: Prolific) -> str:
        """The first page."""
        return self._render("consent", {"consent": self._design.consent, "link": link})

    def error(self, back: Prolific | None) -> str:
        """Without a link to go `back` to there is no button, since a plain link would drop the person's ids."""
        return self._render("error", {"back": back})

    def turned_away(self, ending: Ending, link: Prolific) -> str:
        """For someone of whom this visit stored nothing."""
        return self._last_page([getattr(self._texts, ending)], way_out(self._design, ending, link))

    def declined_after_start(self, person: Participant, *, recognised: bool) -> str:
        """Only someone who is `recognised` by cookie or submission is told the pseudonym, or given a code."""
        texts = [self._texts.declined_after_start]
        if not recognised:
            return self._last_page(texts, way_out(self._design, "already_taken", person.link))
        ending: Ending = "declined" if person.status == "active" else person.status
        return self._last_page(texts, way_out(self._design, ending, person.link), person.pseudonym)

    def _end(self, person: Participant, ending: Ending) -> str:
        texts, way = [self._design.debrief], way_out(self._design, ending, person.link)
        if ending == "screened_out":
            texts.insert(0, self._texts.screened_out)
        elif way.code is None:
            way = WayOut(person.pseudonym, way.address)
        return self._last_page(texts, way, person.pseudonym)

    def _last_page(self, texts: list[str], way: WayOut, pseudonym: str | None = None) -> str:
        return self._render("end", {"texts": texts, "way": way, "stored_as": pseudonym})

    def step(self, person: Participant, steps: Sequence[Step]) -> str:
        """The page of the step that a participant has reached."""
        manifest, design, step = self._manifest, self._design, steps[person.position]
        condition = manifest.conditions[person.condition]
        if person.status != "active":
            return self._end(person, person.status)

        def example(item: Item) -> dict[str, Any]:
            figures = condition.explanations.get(item.id, ())
            return _stimulus(item) | {"says": manifest.classes[item.prediction], "figures": figures}

        values = {
            "position": person.position,
            "link": person.link,
            "progress": round(100 * person.position / (len(steps) - 1)),
            "block": step.block,
            "blocks": len(manifest.blocks),
            "help": None,
            "panel": condition.panel,
            "styles": _styles(condition),
            "panel_help": condition.panel_help or design.texts.panel_help,
            "examples": [example(item) for item in step.examples],
            "questions": [(question.question, question.options) for question in design.quiz],
            "retry": step.attempt > 1,
        }
        if condition.explanations:
            values["help"] = condition.instructions or design.texts.explanation_help
        if step.item and step.kind == "training":
            values["example"] = example(step.item)
        elif step.item:
            values["stimulus"] = _stimulus(step.item)
        if design.completion_code:  # otherwise the pseudonym is the code, which is released only at the end
            values["pseudonym"] = person.pseudonym
        return self._render(_TEMPLATE_OF.get(step.kind, step.kind), values)

    def may_see(self, person: Participant, steps: Sequence[Step], picture: str) -> bool:
        """Only the pictures of a person's own condition, and of the steps that they have reached."""
        if person.status == "screened_out":  # they were moved to the end without seeing the blocks
            return False
        condition = self._manifest.conditions[person.condition]
        return any(picture in row.pictures for row in condition.panel) or any(
            picture == step.item.picture
            or any(picture == f.picture for f in condition.explanations.get(step.item.id, ()))
            for step in steps[: person.position + 1]
            if step.item
        )


def _styles(condition: Condition) -> dict[str, str]:
    """The CSS classes that mark each concept's words, on every page alike."""
    names = [row.caption for row in condition.panel if row.passages]
    names += [figure.caption for figures in condition.explanations.values() for figure in figures]
    return {name: _MARKS[number % len(_MARKS)] for number, name in enumerate(dict.fromkeys(names))}


def _stimulus(item: Item) -> dict[str, Any]:
    return {"picture": item.picture, "text": item.text}
