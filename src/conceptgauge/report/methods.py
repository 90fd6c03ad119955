"""A paragraph for a paper's methods section: what was measured, under which conventions, and the papers to cite."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from conceptgauge.errors import count_of
from conceptgauge.report.descriptions import is_simulated
from conceptgauge.report.document import Document, Section
from conceptgauge.report.literature import PAPERS, papers_of_set
from conceptgauge.report.provenance import Provenance, facts_of
from conceptgauge.report.text_lines import shortened
from conceptgauge.utilities.options import plain

_LONGEST_SETTING = 200
_VERDICTS = (
    "Intervals are 95% intervals. A chance level comes from the same procedure where there is nothing to find, and a "
    "verdict is a test against it at the 5% level that allows for the uncertainty of both."
)
_OLDER_VERDICTS = "Intervals are 95% intervals. Verdicts marked (version 1) take an estimated chance level as exact."
_DIFFERENCES = (
    "The interval of a difference is paired where both sides were resampled alike. It includes the variation between "
    "training runs only where a side has several. Differences of single concepts are corrected for their number."
)


class Sentence(NamedTuple):
    """Without its full stop, which follows the citations. `papers` are BibTeX keys."""

    text: str
    papers: Sequence[str] = ()


def methods_of(document: Document) -> list[Sentence]:
    """The runs and their concept sets, how to read the numbers, and then each metric."""
    sentences = [sentence for name, run in document.runs.items() for sentence in _run_sentences(name, run)]
    is_older = any(section.lead.older_verdict for section in document.sections)
    sentences.append(Sentence(_OLDER_VERDICTS if is_older else _VERDICTS))
    if document.compares:
        sentences.append(Sentence(_DIFFERENCES))
    sentences += [sentence for section in document.sections for sentence in _metric_sentences(section)]
    return [Sentence(text.removesuffix("."), papers) for text, papers in sentences]


def _run_sentences(name: str, run: Provenance) -> Iterator[Sentence]:
    text = f"We evaluated {run.title}"
    if name:
        text += f" ({name})"
    for key, phrase in (("data", " on {}"), ("fit_data", ", with {} set apart for fitting,")):
        data = run.config.get(key)
        if isinstance(data, Mapping) and isinstance(data.get("samples"), int):
            text += phrase.format(count_of(data["samples"], "sample"))
    version = run.versions.get("conceptgauge", "")
    yield Sentence(f"{text} using conceptgauge {version} with seed {run.seed}".replace("  ", " "))
    concept_sets = run.config.get("concepts")
    for concept_set, options in concept_sets.items() if isinstance(concept_sets, Mapping) else ():
        facts = facts_of(run, concept_set)
        text = f"The set {concept_set} has {facts.concepts or 'its'} concepts of the kind {facts.kind}"
        if facts.layer:
            text += f" at layer {facts.layer}"
        yield Sentence(text, papers_of_set(options))


def _metric_sentences(section: Section) -> Iterator[Sentence]:
    yield Sentence(f"We measured {section.title}", PAPERS.get(section.lead.metric, ()))
    yield Sentence(section.lead.meaning)
    if is_simulated(section.lead):
        yield Sentence("The participants were simulated, so this is no evidence about people")
    for name, conventions in section.conventions.items():
        settings = [f"{key.replace('_', ' ')}: {_setting(value)}" for key, value in plain(conventions).items()]
        if settings:
            scope = f" for {name}" if name else ""
            yield Sentence(f"Its conventions{scope} were {'; '.join(settings)}")


def _setting(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return "none"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _LONGEST_SETTING).removesuffix(".")
