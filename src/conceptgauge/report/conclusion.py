"""A concept set's results in plain words: is it good, where is it weak, and what next?"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from conceptgauge.errors import count_of
from conceptgauge.report.dimensions import KEEPING, LABEL_METRIC, MEANING, NAME_METRICS, TASK_METRIC, WORD_METRIC
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.summary import RIVALS, number
from conceptgauge.report.sweep import headlines_of
from conceptgauge.report.text_lines import joined
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result
from conceptgauge.scores.verdicts import AT_THE_CEILING

MOST_SHOWN = 3
_KEEPS_ENOUGH = 0.8
_PCA_LEAD = 0.1


class _Weakness(NamedTuple):
    """The answer to "is it good?" with its tone, which is good, bad or unclear; the weakest point; the next step."""

    tone: str
    answer: str
    point: str
    step: str


@dataclass(frozen=True)
class Conclusion:
    """`sentences` say what a set keeps, how it does against the rivals, its weakest point and the next step.

    Code is between backticks.
    """

    set: str
    tone: str
    answer: str
    sentences: tuple[str, str, str, str]
    is_enough: bool


@dataclass(frozen=True)
class _Evidence:
    """One set's headlines, with the model's own."""

    name: str
    headlines: list[Result]
    metrics: Mapping[str, MetricResults]
    provenance: Provenance

    def first(self, holds: Callable[[Result], object]) -> Result | None:
        return next(filter(holds, self.headlines), None)

    @property
    def kept(self) -> Result | None:
        """The most telling headline of keeping that has a value."""
        defined = [result for result in self.headlines if result.metric in KEEPING and result.value is not None]
        return min(defined, key=lambda result: list(KEEPING).index(result.metric), default=None)

    @property
    def kept_by_pca(self) -> float | None:
        """The same for as many principal components, where those are shown and not judged."""
        table = self.metrics[self.kept.id].extra_tables.get("rivals") if self.kept else None
        if table is None or self.kept is None:
            return None
        values = table["value"][(table["set"] == self.name) & (table["score"] == self.kept.score) & ~table["judged"]]
        return next(iter(values.dropna().tolist()), None)

    @property
    def another_method(self) -> str:
        options = self.provenance.options_of(self.name)
        if options.get("kind") == "words":
            return "Try other `words`, or another `layer`, and compare the two in one run."
        if options.get("kind") != "discovered":
            return "Try concepts from another `method`, and compare the two in one run."
        others = [method for method in ("nmf", "pca", "kmeans") if method != options.get("method")]
        return f"Try another `method`, such as `{others[0]}` or `{others[1]}`; several can share one run."


def conclusions_of(
    metrics: Mapping[str, MetricResults], provenance: Provenance, sweep: pd.DataFrame, subgroups: pd.DataFrame
) -> dict[str, Conclusion]:
    """One for each concept set."""
    headlines = headlines_of(metrics)
    of_model = [result for result in headlines.pop("", {}).values() if result.metric == TASK_METRIC]
    enough = set(zip(sweep["set"][sweep["enough"]], sweep["id"][sweep["enough"]], strict=True))
    conclusions = {}
    for name, own in headlines.items():
        evidence = _Evidence(name, [*of_model, *own.values()], metrics, provenance)
        tone, answer, point, step = _with_worst_subgroup(_weakness(evidence), evidence, subgroups)
        is_enough = evidence.kept is not None and (name, evidence.kept.id) in enough
        sentences = (_keeps(evidence), _against_rivals(evidence), point, step)
        conclusions[name] = Conclusion(name, tone, answer, sentences, is_enough)
    return conclusions


def ranked(conclusions: Iterable[Conclusion]) -> list[Conclusion]:
    """As a page or a summary shows them: first the sets that are enough, and then the weak ones."""
    return sorted(conclusions, key=lambda conclusion: 0 if conclusion.is_enough else 1 + (conclusion.tone != "bad"))


def conclusions_text(conclusions: Mapping[str, Conclusion]) -> list[str]:
    """The leading ones as paragraphs for a terminal."""
    shown = ranked(conclusions.values())[:MOST_SHOWN]
    paragraphs = ["\n  ".join([f"{own.set}: {own.answer}", *own.sentences]) for own in shown]
    if others := len(conclusions) - len(paragraphs):
        paragraphs.append(f"The page has the conclusions of {count_of(others, 'more set')}.")
    return paragraphs


def _keeps(evidence: _Evidence) -> str:
    kept, count = evidence.kept, evidence.provenance.concept_counts.get(evidence.name)
    if kept is None:
        return "How much of the model the concepts keep was not measured."
    subject = "The concept keeps" if count == 1 else f"The {count:,} concepts keep" if count else "The concepts keep"
    sentence = f"{subject} {kept.value:z.0%} of {KEEPING[kept.metric]} (`{kept.id}`)"
    if skipped := _kept_by_skip(kept):
        return f"{sentence}, but their skip connection alone keeps {skipped:.0%}."
    if evidence.kept_by_pca is None:
        return f"{sentence}."
    return f"{sentence}, and as many principal components keep {evidence.kept_by_pca:z.0%}."


def _kept_by_skip(kept: Result) -> float:
    """A transcoder's chance is what it keeps without latents. For any other set this is 0."""
    return max(round(kept.baseline or 0, 2), 0) if "predicted" in kept.conventions else 0


def _against_rivals(evidence: _Evidence) -> str:
    parts = []
    for verdict, words in {"better": "better", "worse": "worse", "unclear": "not clearly different"}.items():
        if ids := _ids(result for result in evidence.headlines if result.rival and result.rival.verdict == verdict):
            parts.append(f"{words} on {ids}")
    sentence = f"Against cheap rivals, they are {'; '.join(parts)}" if parts else "No cheap rivals ran against them"
    winners = [result for result in evidence.headlines if result.rival and result.rival.verdict == "better"]
    if ids := _ids(result for result in winners if not result.beats_baseline):
        sentence += f"; but they do not beat chance on {ids}"
    if ids := _ids(filter(_is_matched_untrained, evidence.headlines)):
        sentence += f"; an untrained model does as well on {ids}"
    if relevance := evidence.first(lambda result: result.metric == WORD_METRIC and result.beats_baseline):
        return f"They suit the photos better than unrelated words do (`{relevance.id}`). {sentence}."
    return f"{sentence}."


def _is_matched_untrained(result: Result) -> bool:
    if result.untrained is None or result.value is None:
        return False
    if result.better == "neither" or result.verdict == "cannot tell":
        return False
    low, high = result.interval or (result.value, result.value)
    return result.untrained >= low if result.better == "higher" else result.untrained <= high


def _ids(results: Iterable[Result]) -> str:
    return joined([f"`{result.id}`" for result in results])


def _weakness(evidence: _Evidence) -> _Weakness:
    """The first that holds, from the faults that make all else meaningless to the mildest."""
    kept = evidence.kept
    if evidence.provenance.config.get("intervals") is False:
        answer = "This run has values alone, and no verdicts."
        return _Weakness("unclear", answer, "Nothing was held against chance.", "Run it again with `intervals`.")
    at_chance = ("within chance", "worse than chance")
    if task := evidence.first(lambda result: result.metric == TASK_METRIC and result.verdict in at_chance):
        return _Weakness(
            "bad",
            "The model itself fails at its task.",
            f"The model does no better than guessing (`{task.id}`), so there is little to explain.",
            "Check its `weights`, its preprocessing, and that the labels are its own classes.",
        )
    if junk := evidence.first(lambda result: result.metric == WORD_METRIC and result.verdict in at_chance):
        return _Weakness(
            "bad",
            "The words are not shown to be better than unrelated ones.",
            f"They suit the photos no better than lists of unrelated words do (`{junk.id}`).",
            "Use `words` for what sets these photos apart. On photos of all kinds of things, few lists pass.",
        )
    if kept and kept.verdict == "cannot tell":
        step = kept.warnings[-1] if kept.warnings else f"Read the section on `{kept.id}`."
        if step == AT_THE_CEILING:
            step += " Use fewer concepts, or data with more classes."
        return _Weakness(
            "unclear",
            "This run cannot tell whether the explanation is good.",
            f"Here `{kept.id}` cannot tell good concepts from bad ones.",
            step,
        )
    if bad := evidence.first(lambda result: result.verdict == "worse than chance"):
        point = f"They do worse than chance on `{bad.id}`: {number(bad.value)} against {number(bad.baseline)}."
        return _weak(point, f"Read the section on `{bad.id}`, to see which concepts cause that.")
    if kept and kept.value is not None and kept.value < _KEEPS_ENOUGH:
        lost = f"{100 - round(100 * kept.value)}%" if kept.value > 0 else "all"
        return _weak(f"They lose {lost} of {KEEPING[kept.metric]} (`{kept.id}`).", _keep_more(evidence, kept))
    if kept and _kept_by_skip(kept) and _is_far_from_best(kept):
        return _weak(f"They lose much of what their skip connection leaves (`{kept.id}`).", _keep_more(evidence, kept))
    for lost_on in evidence.headlines:
        if (rival := lost_on.rival) and rival.verdict == "worse":
            values = f"{number(lost_on.value)} against {number(rival.value)}"
            return _weak(f"They lose to {RIVALS[rival.name]} on `{lost_on.id}`: {values}.", evidence.another_method)
    if inexact := evidence.first(lambda result: result.metric in NAME_METRICS and _is_far_from_best(result)):
        values = f"{number(inexact.value)}, where chance gives {number(inexact.baseline)}"
        step = f"Read the section on `{inexact.id}`, to see which concepts are wrong most often."
        return _weak(f"They are far from their labels on `{inexact.id}`: {values}.", step)
    return _without_meaning(evidence) or _Weakness(
        "good",
        "The explanation is good, as far as it was measured.",
        "No weak point was found.",
        "Test whether it helps people, with a `study`.",
    )


def _with_worst_subgroup(weakness: _Weakness, evidence: _Evidence, subgroups: pd.DataFrame) -> _Weakness:
    """A headline goes before a single concept, the set before the model, and a large difference before a small one."""
    rows = subgroups[subgroups["set"].isin([evidence.name, ""]) & (subgroups["verdict"] == "worse")].to_dict("records")
    if not rows:
        return weakness
    headlines = {(result.id, result.score) for result in evidence.headlines}
    row = max(rows, key=lambda row: (row["set"], (row["id"], row["score"]) in headlines, abs(row["difference"])))
    subgroup, score = (text.replace("`", "'") for text in (f"{row['by']}: {row['subgroup']}", row["score"]))
    values = f"{number(row['value'])} against {number(row['value'] - row['difference'])}"
    point = f"The subgroup `{subgroup}` is served worse than the others on `{row['id']}`: its `{score}` is {values}."
    if weakness.tone != "good":
        return weakness._replace(point=f"{weakness.point} {point}")
    step = f"Read the section on `{row['id']}`, and look for what sets that subgroup's samples apart."
    return _Weakness("bad", "The explanation is weaker for a subgroup.", point, step)


def _is_far_from_best(result: Result) -> bool:
    if result.value is None or result.baseline is None or result.best is None:
        return False
    return abs(result.best - result.value) > (1 - _KEEPS_ENOUGH) * abs(result.best - result.baseline)


def _weak(point: str, step: str) -> _Weakness:
    return _Weakness("bad", "The explanation is weak.", point, step)


def _keep_more(evidence: _Evidence, kept: Result) -> str:
    provenance, name = evidence.provenance, evidence.name
    count, classes = provenance.concept_counts.get(name), provenance.predicted_classes or 0
    share, pca, is_wide = kept.value or 0, evidence.kept_by_pca, provenance.is_wide(name)
    if provenance.options_of(name).get("kind") == "words":
        return "Add `words` for more of what tells the model's classes apart."
    if (pca is not None and pca >= share + _PCA_LEAD) or (is_wide and kept.rival and kept.rival.verdict != "better"):
        return evidence.another_method
    if is_wide:
        return "Use a dictionary with more `active` latents at each position."
    if count is None:
        return "Use twice the `count` of concepts."
    most = provenance.channels.get(name, max(classes, 2 * count))
    if count >= most:
        return evidence.another_method
    if classes > 2 * count:
        return (
            f"The model predicts {classes:,} classes on this data: use data of fewer classes, "
            f"or a `count` of {min(classes, most):,} concepts."
        )
    return f"Use more concepts: a `count` of {min(2 * count, most):,}."


def _without_meaning(evidence: _Evidence) -> _Weakness | None:
    """None if something shows that single concepts stand for something."""
    measured = [result for result in evidence.headlines if result.metric in MEANING and result.value is not None]
    has_rivals = bool(evidence.provenance.config.get("rivals"))
    for result in evidence.headlines:
        if result.metric in MEANING and result.rival:
            is_shown = result.rival.verdict == "better"
        else:  # names and a layer's own units face no rival, so chance is all that they can beat
            has_no_rival = result.metric in NAME_METRICS or (result.metric in MEANING and has_rivals)
            is_shown = has_no_rival and bool(result.beats_baseline)
        if is_shown:
            return None
    answer = "It is not shown that the concepts mean anything."
    if not measured:
        point = f"Nothing here, such as `{LABEL_METRIC}`, measures what single concepts stand for."
        return _Weakness("unclear", "What the concepts mean was not measured.", point, _add_labels(evidence))
    if not has_rivals:
        step = "Turn on `rivals`, since chance is a low bar."
        return _Weakness("unclear", answer, f"On {_ids(measured)}, they faced no cheap rival.", step)
    point = f"On {_ids(measured)}, they are not clearly better than a cheap explanation."
    return _Weakness("unclear", answer, point, evidence.another_method)


def _add_labels(evidence: _Evidence) -> str:
    is_tested = evidence.first(lambda result: result.metric == WORD_METRIC)
    if evidence.provenance.options_of(evidence.name).get("kind") == "words" and not is_tested:
        return f"Add `{WORD_METRIC}` to the metrics, which needs no labels."
    if evidence.first(lambda result: result.metric in MEANING):
        return "Add `labels` that each have more samples: those here are too rare to score."
    if evidence.provenance.choices is None:
        return f"Add `{LABEL_METRIC}` to the metrics, and `labels` to the data if it has none."
    data = evidence.provenance.config.get("data")
    if isinstance(data, Mapping) and data.get("format") == "folder":
        return "Add `labels`: put the photos in a folder for each class."
    return "Add `labels`: each sample's class, or the concepts that it shows."
