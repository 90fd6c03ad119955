"""What a participant's browser receives. Templates get pictures and names only, never a test item."""

from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from conceptgauge.study.database import Participant
from conceptgauge.study.manifest import Item, Manifest
from conceptgauge.study.steps import Step

_PROLIFIC_RETURN = "https://app.prolific.com/submissions/complete?cc="
_TEMPLATE_OF = {"practice": "test", "catch": "test"}


class Pages:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._templates = Environment(
            loader=PackageLoader("conceptgauge.study"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )

    def _render(self, template: str, values: dict[str, Any]) -> str:
        common = {"t": self._manifest.design.texts, "classes": self._manifest.classes, "progress": None}
        return self._templates.get_template(f"{template}.html").render(common | values)

    def consent(self, link: dict[str, str]) -> str:
        return self._render("consent", {"consent": self._manifest.design.consent, "link": link})

    def message(self, name: str) -> str:
        """One of the texts, alone on a page."""
        return self._render("message", {"text": getattr(self._manifest.design.texts, name), "back": name == "error"})

    def step(self, person: Participant, steps: Sequence[Step]) -> str:
        manifest, step = self._manifest, steps[person.position]
        design, condition = manifest.design, manifest.conditions[person.condition]
        if step.kind == "end":
            return self._end(person)

        def example(item: Item) -> dict[str, Any]:
            figures = condition.explanations.get(item.id, ())
            return {"picture": item.picture, "says": manifest.classes[item.prediction], "figures": figures}

        values = {
            "position": person.position,
            "progress": round(100 * person.position / (len(steps) - 1)),
            "block": step.block,
            "blocks": len(manifest.blocks),
            "help": (condition.instructions or design.texts.explanation_help) if condition.explanations else None,
            "panel": condition.panel,
            "picture": step.item.picture if step.item else None,
            "example": example(step.item) if step.item and step.kind == "training" else None,
            "examples": [example(item) for item in step.examples],
            "questions": [(question.question, question.options) for question in design.quiz],
            "retry": step.attempt > 1,
        }
        return self._render(_TEMPLATE_OF.get(step.kind, step.kind), values)

    def _end(self, person: Participant) -> str:
        design, complete = self._manifest.design, person.status == "complete"
        code = design.completion_code if complete else design.screened_out_code
        values = {
            "progress": 100,
            "complete": complete,
            "debrief": design.debrief,
            "code": code or (person.pseudonym if complete else None),
            "prolific": _PROLIFIC_RETURN + code if code and person.prolific_pid else None,
        }
        return self._render("end", values)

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
