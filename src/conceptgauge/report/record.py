"""`Report`: all results of a run, and what produced them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.writing import new_folder
from conceptgauge.report import storage
from conceptgauge.report.document import Document
from conceptgauge.report.export import write_exports
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.page import notebook_frame, render_page, write_page
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.run_document import run_document
from conceptgauge.report.summary import summary_text
from conceptgauge.results import MetricResults, Result


class Report:
    """The results of a run. `report[id]` gives one metric's results and its `.table`."""

    def __init__(
        self,
        metrics: Mapping[str, MetricResults],
        provenance: Provenance,
        *,
        galleries: Callable[[], Sequence[Gallery]] = tuple,
        concept_files: Mapping[str, bytes] | None = None,
    ) -> None:
        self._metrics = dict(metrics)
        self.provenance = provenance
        self._draw_galleries = galleries
        self._concept_files = dict(concept_files or {})

    def __getitem__(self, id: str) -> MetricResults:
        if id not in self._metrics:
            raise InputError(f"The report has no metric {id!r}. {suggestion(id, self._metrics)}")
        return self._metrics[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __repr__(self) -> str:
        return "\n".join([summary_text(self.results), *(f"warning: {text}" for text in self.warnings)])

    def _repr_html_(self) -> str:
        return notebook_frame(render_page(self._document()))

    @property
    def results(self) -> list[Result]:
        return [result for metric in self._metrics.values() for result in metric]

    @property
    def warnings(self) -> list[str]:
        """The run's own warnings, then each metric's, once each."""
        own = [f"{r.id}{f' [{r.set}]' if r.set else ''}: {text}" for r in self.results for text in r.warnings]
        return list(dict.fromkeys([*self.provenance.warnings, *own]))

    @cached_property
    def _galleries(self) -> Sequence[Gallery]:
        return self._draw_galleries()

    def to_frame(self) -> pd.DataFrame:
        """One row for each result."""
        rows: list[dict[str, Any]] = []
        for result in self.results:
            low, high = result.interval or (None, None)
            keys = {name: getattr(result, name) for name in ("dimension", "id", "set", "score", "value")}
            rows.append(keys | {"low": low, "high": high, "baseline": result.baseline, "n": result.n})
        return pd.DataFrame(rows).astype(dict.fromkeys(("value", "low", "high", "baseline"), float))

    def save(self, folder: str | Path) -> None:
        """Write a run folder. It must be new or empty, and appears whole or not at all."""
        contents = storage.Contents(self._metrics, self.provenance, self._galleries, self._concept_files)
        with new_folder(Path(folder)) as scratch:
            storage.write(contents, scratch)
            write_page(self._document(), scratch)

    def export(self, folder: str | Path) -> None:
        """Write the page, its figures as SVG and PDF, and its tables as LaTeX and Markdown, into a new folder."""
        with new_folder(Path(folder)) as scratch:
            write_page(document := self._document(), scratch)
            write_exports(document, scratch)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a run folder written by this or an earlier release."""
        stored = storage.read(Path(folder))
        return cls(
            stored.metrics, stored.provenance, galleries=lambda: stored.galleries, concept_files=stored.concept_files
        )

    def _document(self) -> Document:
        return run_document(self._metrics, self.provenance, self._galleries)
