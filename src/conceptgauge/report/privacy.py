"""What a report may hold, since it is made to be shared. Every report is cleaned when it is made or loaded."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import Any, TypeAlias

import pandas as pd

from conceptgauge.report.gallery import Gallery, Picture
from conceptgauge.report.provenance import Provenance
from conceptgauge.scores.metric_results import MetricResults

Cleaner: TypeAlias = Callable[[str], str]

WITHHELD = "(withheld)"
_SHORTEST_SECRET = 6
_LONGEST_TEXT = 200
_LONGEST_LIST = 64
_SECRET_KEY = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|auth|authorization|cookies?|headers|apikey|[_-]key)$", re.I
)
_SECRET_TEXT = re.compile(r"\b(hf_|sk-|gh[pousr]_|Bearer )[A-Za-z0-9][\w.-]{15,}")
_ADDRESS = re.compile(r"\b(\w+://)(?:[^\s/]*@)?([^\s?#]*)\S*")
"""Its groups leave out the login and the query."""
_FOLDERS = re.compile(
    r"""(?:^|(?<=[\s'"(\[=])|(?<=hf:))(?:~|[A-Za-z]:|\\)?[/\\](?:(?:[^\s/\\.:,]+ )*[^\s/\\]+[/\\])+(?=\S)|~[/\\]"""
)
"""The folders of an absolute path, whose names may hold spaces."""
_PATH = re.compile(r"(?:^|[\s'\"(\[=])(?:/(?:home|Users|root)/|~[/\\]|[A-Za-z]:[/\\]|[/\\].*[/\\].*\.\w+\b)")
"""What shows a path among names, some of which only look like one: Open Images has the class `/m/01g317`."""
_NAME_COLUMNS = ("set", "concept", "participant")
_LISTED_SAMPLES = re.compile(r"(\d (?:\w+ )?(?:sample|image|picture|text|file|row|id)s?\b.*?): .*", re.S)
_SAMPLE_FILE = re.compile(r"\S+\.(?:jpe?g|png|bmp|gif|tiff?|webp|dcm|txt)\b", re.I)
_LISTS_OF_NAMES = ("names", "class_names", "concepts", "features", "metrics", "allow", "target", "label", "subgroups")
_READER_KEYS = ("format", "path", "split", "resize", "filter", "fit_before_crop")
_STATED_TEXTS = (
    *("source", "task", "normalize", "output_scale", "device", "precision"),
    *("format", "split", "resize", "filter", "fit_before_crop"),
    *("kind", "layer", "method", "name", "id", "scale", "baseline"),
)
"""The only settings whose texts a page shows."""


def cleaner_for(config: Mapping[str, Any], *, of_names: bool = False) -> Cleaner:
    """A function that takes the config's secrets, logins and the folders of paths out of a text.

    Of a text that may be a name, as a table's cell is, only what is clearly a path loses its folders.
    """
    secrets = sorted(set(_secrets_in(config, is_secret=False)), key=len, reverse=True)

    def clean(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, WITHHELD)
        text = _ADDRESS.sub(r"\1\2", _SECRET_TEXT.sub(WITHHELD, text))
        return text if of_names and not _PATH.search(text) else _FOLDERS.sub("", text)

    return clean


def without_sample_names(text: str) -> str:
    """A warning without the samples that it lists."""
    return _SAMPLE_FILE.sub(WITHHELD, _LISTED_SAMPLES.sub(r"\1.", text))


def without_sample_ids(metric: MetricResults) -> MetricResults:
    """A table of samples keeps their numbers, and loses their names."""
    tables = dict(metric.extra_tables)
    for name, table in tables.items():
        if "sample" in table:
            tables[name] = table.drop(columns="id", errors="ignore")
    return replace(metric, extra_tables=tables)


def recorded_config(config: Mapping[str, Any], clean: Cleaner) -> dict[str, Any]:
    """What a run folder may hold. Arguments that are handed on to other code keep only their numbers and switches."""
    recorded = dict(config)
    model = config.get("model")
    if isinstance(model, Mapping) and "arguments" in model:
        recorded["model"] = {**model, "arguments": _without_texts(model["arguments"], ())}
    for name in ("data", "fit_data"):
        table = config.get(name)
        if isinstance(table, Mapping) and ".py:" in str(table.get("format")):
            recorded[name] = _without_texts(table, _READER_KEYS)
    return {key: _recorded(key, value, clean) for key, value in recorded.items()}


def stated_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a page may show of a recorded config: numbers, switches, and a few known texts."""
    stated = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            value = stated_config(value)
        elif key == "metrics" and isinstance(value, list):
            value = [stated_config(entry) for entry in value if isinstance(entry, Mapping)]
        elif _without_texts(value, ()) != value and key not in _STATED_TEXTS:
            continue
        if value not in (None, {}, []):
            stated[key] = value
    return stated


def cleaned_provenance(provenance: Provenance, clean: Cleaner) -> Provenance:
    """With every sentence cleaned."""
    choices = provenance.choices
    if choices is not None:
        choices = replace(choices, notes=_cleaned(choices.notes, clean), left_out=_cleaned(choices.left_out, clean))
    warnings = _cleaned(provenance.warnings, clean)
    return replace(provenance, title=clean(provenance.title), warnings=warnings, choices=choices)


def cleaned_metric(metric: MetricResults, clean: Cleaner, fields: Sequence[str]) -> MetricResults:
    """With these fields of every result cleaned."""
    results = []
    for result in metric:
        results.append(replace(result, **{name: _cleaned(getattr(result, name), clean) for name in fields}))
    return replace(metric, results=tuple(results))


def cleaned_tables(metric: MetricResults, clean: Cleaner) -> MetricResults:
    """With its tables' texts cleaned, and its titles and charts. The names that results refer to stay."""
    descriptions = {}
    for name, own in metric.descriptions.items():
        charts = own.charts and tuple(chart.model_copy(update=_cleaned(dict(chart), clean)) for chart in own.charts)
        texts = _cleaned({"title": own.title, "legend": own.legend, "rank_by": own.rank_by}, clean)
        descriptions[name] = replace(own, charts=charts, **texts)
    extra_tables = {name: cleaned_table(table, clean) for name, table in metric.extra_tables.items()}
    table = cleaned_table(metric.table, clean)
    return replace(metric, table=table, extra_tables=extra_tables, descriptions=descriptions)


def cleaned_gallery(gallery: Gallery, clean: Cleaner) -> Gallery:
    """With its captions cleaned."""
    rows: dict[str, list[Picture]] = {}
    for title, pictures in gallery.rows.items():
        rows.setdefault(clean(title), []).extend(replace(own, caption=clean(own.caption)) for own in pictures)
    return replace(gallery, rows=rows)


def without_participants(metric: MetricResults) -> MetricResults:
    """A table that lists participants counts them instead. Only the run folder's own CSV file names them."""
    tables = dict(metric.extra_tables)
    for name, table in tables.items():
        if "participant" in table and "reason" in table:
            people = zip(table["participant"], table["reason"], strict=True)
            reasons = [re.sub(rf"\b{re.escape(str(person))}\b", WITHHELD, str(reason)) for person, reason in people]
            rows = table.drop(columns="participant").assign(reason=pd.Series(reasons, table.index, object))
            tables[name] = rows.value_counts(sort=False, dropna=False).reset_index(name="participants")
    return replace(metric, extra_tables=tables)


def cleaned_table(table: pd.DataFrame, clean: Cleaner) -> pd.DataFrame:
    """With its headings and texts cleaned, but for the names that results refer to."""
    clean = cache(clean)  # a long table repeats its texts
    table = table.rename(columns=lambda heading: _cleaned(heading, clean))
    for place, (heading, dtype) in enumerate(table.dtypes.items()):
        if dtype.kind != "O" or heading in _NAME_COLUMNS:
            continue
        cells = table.iloc[:, place]
        has_only_texts = pd.api.types.infer_dtype(cells) == "string"
        if not has_only_texts or any(_cleaned(text, clean) != text for text in cells.dropna().unique().tolist()):
            table.isetitem(place, cells.map(lambda cell: _cleaned(cell, clean), na_action="ignore"))
    return table


def _secrets_in(value: Any, *, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_in(item, is_secret=is_secret or bool(_SECRET_KEY.search(str(key))))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, is_secret=is_secret)
    elif is_secret and isinstance(value, str) and len(value) >= _SHORTEST_SECRET and value != WITHHELD:
        yield value


def _without_texts(value: Any, kept_keys: Sequence[str]) -> Any:
    if isinstance(value, Mapping):
        return {key: item if key in kept_keys else _without_texts(item, ()) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_texts(item, ()) for item in value]
    return WITHHELD if isinstance(value, str) else value


def _recorded(key: str, value: Any, clean: Cleaner) -> Any:
    is_concept_set = isinstance(value, Mapping) and "kind" in value  # its key is a name, such as `cls_token`
    if _SECRET_KEY.search(key) and not (value is None or isinstance(value, bool) or is_concept_set):
        return WITHHELD
    if isinstance(value, Mapping):
        return {name: _recorded(str(name), item, clean) for name, item in value.items()}
    if isinstance(value, list):
        is_pool = len(value) > _LONGEST_LIST or any(isinstance(item, str) for item in value)
        if is_pool and key not in _LISTS_OF_NAMES:
            return _summary("list", value)
        return [_recorded("", item, clean) for item in value]
    if not isinstance(value, str):
        return value
    text = clean(value)
    return _summary("text", text) if len(text) > _LONGEST_TEXT else text


def _summary(kind: str, content: Sequence[Any]) -> str:
    """Enough to tell whether two runs were given the same."""
    return f"{kind} [{len(content)}] {hashlib.sha256(ascii(content).encode()).hexdigest()[:12]}"


def _cleaned(value: Any, clean: Cleaner) -> Any:
    if isinstance(value, str | PurePath):
        return clean(str(value))
    if isinstance(value, Mapping):
        return {key: _cleaned(item, clean) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cleaned(item, clean) for item in value)
    return value
