"""`Report`: all results of a run, and what produced them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.writing import csv_bytes, new_folder
from conceptgauge.report import storage
from conceptgauge.report.document import Document
from conceptgauge.report.export import write_exports
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.page import notebook_frame, render_page, write_page
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.run_document import run_document
from conceptgauge.report.summary import summary_text
from conceptgauge.report.tables import results_frame
from conceptgauge.results import MetricResults, Result


class Report:
    """The results of a run, as `cg.evaluate` and `Report.load` return them. It shows its page in a notebook.

    `report[id]` gives one metric's results, with its `.table` and `.extra_tables`. Index those by `score`, or by
    `set, score`, for one `Result`. Iterating over a report gives the ids.

    Args:
        metrics: Each metric's results, by its id.
        provenance: The settings, seed, versions and fingerprints that produced them.
        galleries: Draws the page's pictures. It is called once, when they are first needed.
        concept_files: The fitted concept sets as safetensors files, by name.

    Example:
        >>> truth = pd.DataFrame({"id": range(6), "striped": [0, 0, 0, 1, 1, 1]})
        >>> report = cg.evaluate_tables(truth.assign(striped=[0, 0, 0, 0, 1, 1]), truth)
        >>> id = next(iter(report))
        >>> round(report[id]["error"].value, 2)
        0.17
    """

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
        """Every score of every metric and concept set."""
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
        """A row for each result. NaN is undefined, and the verdict is empty for a score that is not tested.

        The columns are dimension, id, set, score, value, low, high, baseline, n, baseline_low, baseline_high, p_value
        and verdict.

        Example:
            >>> truth = pd.DataFrame({"id": range(6), "striped": [0, 0, 0, 1, 1, 1]})
            >>> report = cg.evaluate_tables(truth, truth)
            >>> report.to_frame()[["score", "value"]].head(1)
               score  value
            0  error    0.0
        """
        return results_frame(self.results)

    def save(self, folder: str | Path) -> None:
        """Write a run folder: the page, the results as JSON, the tables as CSV, and the fitted concepts.

        Args:
            folder: It must be new or empty, and appears whole or not at all.

        Example:
            >>> report.save("runs/first")  # doctest: +SKIP
        """
        contents = storage.Contents(self._metrics, self.provenance, self._galleries, self._concept_files)
        with new_folder(Path(folder)) as scratch:
            storage.write(contents, scratch)
            write_page(self._document(), scratch)

    def export(self, folder: str | Path) -> None:
        """Write the page, its figures as SVG and PDF, and its tables as LaTeX and Markdown.

        Args:
            folder: It must be new or empty. `load` cannot read it; use `save` for that.

        Example:
            >>> cg.Report.load("runs/first").export("paper")  # doctest: +SKIP
        """
        with new_folder(Path(folder)) as scratch:
            write_page(document := self._document(), scratch)
            write_exports(document, scratch)
            (scratch / "results.csv").write_bytes(csv_bytes(self.to_frame()))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a run folder written by this or an earlier release. It needs neither the model nor the data.

        Args:
            folder: What `save` or `conceptgauge run` wrote.

        Raises:
            InputError: If it is no run folder, is damaged, or comes from a newer release.

        Example:
            >>> report = cg.Report.load("runs/first")  # doctest: +SKIP
        """
        stored = storage.read(Path(folder))
        return cls(
            stored.metrics, stored.provenance, galleries=lambda: stored.galleries, concept_files=stored.concept_files
        )

    def _document(self) -> Document:
        return run_document(self._metrics, self.provenance, self._galleries)
