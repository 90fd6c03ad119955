"""A paper's methods section: the data, the concepts, each metric and the intervals, with the papers to cite."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from conceptgauge.report.descriptions import is_simulated, readable
from conceptgauge.report.document import Document, Section
from conceptgauge.report.literature import PAPERS, PHRASES, papers_of_set
from conceptgauge.report.privacy import stated_config
from conceptgauge.report.provenance import Provenance, facts_of
from conceptgauge.report.text_lines import capitalized, joined, shortened
from conceptgauge.scores.bootstrap import RESAMPLES
from conceptgauge.utilities.options import plain

_LONGEST_SETTING = 200
_MEASURED = re.compile(r"(How|By how|The|A) ")
"""The openings with which a metric's sentence can follow "measures"."""


class Sentence(NamedTuple):
    """Without its full stop, which follows the citations. `papers` are BibTeX keys."""

    text: str
    papers: Sequence[str] = ()


Paragraph: TypeAlias = Sequence[Sentence]


def methods_of(document: Document) -> list[Paragraph]:
    """The runs and their concept sets, the metrics, the intervals and verdicts, the subgroups and the caveats."""
    names_of: dict[Sentence, list[str]] = {}
    for name, run in document.runs.items():
        for sentence in (*_run_sentences(run), *_set_sentences(run)):
            names_of.setdefault(sentence, []).append(name)
    setup = []
    for (text, papers), names in names_of.items():
        scope = f"for {joined(names)}, " if len(names) < len(document.runs) else ""
        setup.append(Sentence(capitalized(f"{scope}{text[0].lower()}{text[1:]}"), papers))
    paragraphs = [setup, *map(_metrics, document.by_dimension.values()), _uncertainty(document)]
    paragraphs += [_subgroups(document), _caveats(document)]
    return [[Sentence(text.removesuffix("."), papers) for text, papers in own] for own in paragraphs if own]


def _phrases(subject: str, settings: Mapping[str, Any]) -> Iterator[str]:
    """The first phrase of `methods.toml` that holds for each setting, unless it names one that the run lacks."""
    texts = {str(key): setting_text(value) for key, value in settings.items() if value is not None}
    said = set()
    for condition, phrase in PHRASES.get(subject, {}).items():
        key, _, value = condition.partition("=")
        if key in texts and key not in said and value in ("", texts[key]):
            said.add(key)
            with suppress(KeyError):
                yield phrase.format_map(texts)


def _run_sentences(run: Provenance) -> Iterator[Sentence]:
    config = stated_config(run.config)
    data, fit_data = (own if isinstance(own := config.get(key), dict) else {} for key in ("data", "fit_data"))
    noun = "images" if "size" in data else "samples"
    text = f"We evaluated {run.title}"
    if isinstance(data.get("samples"), int):
        text += f" on {data['samples']:,} {noun}"
    version = run.versions.get("conceptgauge", "")
    yield Sentence(f"{text} with conceptgauge {version} (seed {run.seed})".replace("  ", " "))
    if isinstance(fit_data.get("samples"), int):
        text = f"All fitting was done on {fit_data['samples']:,} {noun}"
        if "share" in fit_data:
            text += f" that were set apart at random from the {data['samples'] + fit_data['samples']:,} in all"
        yield Sentence(text)
    yield from map(Sentence, _phrases("data", data))


def _set_sentences(run: Provenance) -> Iterator[Sentence]:
    """Sets that differ only in their size or seed, as a sweep's do, share a sentence."""
    sets = run.config.get("concepts")
    alike: dict[Sentence, dict[str, str]] = {}
    for name, options in sets.items() if isinstance(sets, Mapping) else ():
        facts = facts_of(run, name)
        noun, comma, method = next(_phrases("concepts", stated_config(options)), "concepts").partition(", ")
        text = f"{noun} at the layer {facts.layer}{comma}{method}" if facts.layer else noun + comma + method
        alike.setdefault(Sentence(text, papers_of_set(options)), {})[name] = facts.concepts
    for (text, papers), counts in alike.items():
        subject = f"set {next(iter(counts))} has" if len(counts) == 1 else f"sets {joined(list(counts))} have"
        sizes = joined(list(dict.fromkeys(counts.values())))
        yield Sentence(" ".join(filter(None, ("The concept", subject, sizes, text))), papers)


def _metrics(sections: Sequence[Section]) -> Paragraph:
    """Those of one dimension. What several of them share is said once, after them."""
    users: dict[str, list[Section]] = {}
    for section in sections:
        for clause in _clauses(section):
            users.setdefault(clause, []).append(section)
    paragraph = []
    for section in sections:
        paragraph.append(_definition(section))
        paragraph += [Sentence(capitalized(clause)) for clause in users if users[clause] == [section]]
    shared: dict[str, list[str]] = {}
    for clause in (clause for clause in users if len(users[clause]) > 1):
        shared.setdefault(joined([section.title for section in users[clause]]), []).append(clause)
    return paragraph + [Sentence(f"For {titles}, {'; '.join(text)}") for titles, text in shared.items()]


def _definition(section: Section) -> Sentence:
    lead = section.lead
    text = PHRASES["definitions"].get(lead.metric) or lead.meaning.partition("; chance is")[0]
    if not _MEASURED.match(text):
        return Sentence(f"{section.title}: {text}", PAPERS.get(lead.metric, ()))
    return Sentence(f"With {section.title} we measured {text[0].lower()}{text[1:]}", PAPERS.get(lead.metric, ()))


def _clauses(section: Section) -> list[str]:
    """A clause that holds for only some of the sets or sides names them."""
    names: dict[str, list[str]] = {}
    for name, conventions in section.conventions.items():
        for clause in (*_phrases(section.lead.metric, conventions), *_phrases("conventions", conventions)):
            names.setdefault(clause, []).append(name)
    everyone = len(section.conventions)
    return [clause if len(own) == everyone else f"for {joined(own)}, {clause}" for clause, own in names.items()]


def _uncertainty(document: Document) -> Paragraph:
    results = [entry.result for entry in document.entries]
    if all({"interval", "test"} <= result.conventions.keys() for result in results) and not document.compares:
        return []  # they have their own, which their paragraph states
    applies = {
        "resamples": RESAMPLES if any(result.replicates for result in results) else None,
        "version": 1 if any(result.older_verdict for result in results) else 2,
        "compares": document.compares,
        "rivals": any(result.rival for result in results),
    }
    sentences = [Sentence(text) for text in _phrases("uncertainty", applies)]
    if any(result.untrained is not None for result in results):
        sentences.append(Sentence(PHRASES["controls"]["untrained"], ["adebayo2018sanity"]))
    return sentences


def _subgroups(document: Document) -> Paragraph:
    tables = {section.title: section.subgroups for section in document.sections if section.subgroups is not None}
    if not tables:
        return []
    divisions = dict.fromkeys(str(by) for table in tables.values() for by in table["by"])
    texts = [PHRASES["subgroups"]["scores"].format(metrics=joined(list(tables)), by=joined(list(divisions)))]
    if any(table["verdict"].any() for table in tables.values()):
        texts.append(PHRASES["subgroups"]["test"])
    return list(map(Sentence, texts))


def _caveats(document: Document) -> Paragraph:
    titles: dict[str, list[str]] = {text: [] for text in document.warnings}
    for section in document.sections:
        for text in section.caveats:
            titles.setdefault(text, []).append(section.title)
        if is_simulated(section.lead):
            titles["The participants were simulated, so this is no evidence about people."] = [section.title]
    texts_on: dict[str, list[str]] = {}
    for text, own in titles.items():
        texts_on.setdefault(joined(own or ["the whole evaluation"]), []).append(text)
    return [Sentence(f"A caveat on {subject}: {' '.join(texts)}") for subject, texts in texts_on.items()]


def setting_text(value: Any) -> str:
    """A convention's value in words."""
    value = plain(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and len(value) == 2 and all(isinstance(side, int | float) for side in value):
        return f"{value[0]:g} by {value[1]:g}"
    if value is None:
        return "none"
    text = readable(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(text, _LONGEST_SETTING).removesuffix(".")
