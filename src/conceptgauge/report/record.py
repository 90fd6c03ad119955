"""`Report`: all results of a run, and what produced them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.writing import csv_bytes, new_folder
from conceptgauge.report import privacy, storage
from conceptgauge.report.browser import Browser, browser_of
from conceptgauge.report.conclusion import Conclusion, conclusions_of, conclusions_text, ranked
from conceptgauge.report.document import Document
from conceptgauge.report.examples import Examples
from conceptgauge.report.export import figures_of, write_exports
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.overview import Overview
from conceptgauge.report.page import notebook_frame, render_page, write_page
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.run_document import run_document
from conceptgauge.report.subgroups import COLUMNS, with_subgroups
from conceptgauge.report.summary import summary_text
from conceptgauge.report.sweep import sweep_of, sweep_plots, sweep_table
from conceptgauge.report.tables import results_frame
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class ShownResults(MetricResults):
    """A report's results of one metric, which show their own page in a notebook."""

    page: Callable[[], str] = str

    def __repr__(self) -> str:
        return summary_text(self.results)

    def _repr_html_(self) -> str:
        return notebook_frame(self.page())


class Report:
    """The results of a run, as `cg.evaluate` and `Report.load` return them. It shows its page in a notebook.

    `report[id]` gives one metric's results, with its `.table` and `.extra_tables`. Index those by `score`, or by
    `set, score`, for one `Result`. Iterating over a report gives the ids.

    A report is made to be shared, so it keeps no secret, no pool of texts and no folder of a path.

    Args:
        metrics: Each metric's results, by its id.
        provenance: The settings, seed, versions and fingerprints that produced them.
        galleries: Draws the page's pictures. It is called once, when they are first needed.
        concept_files: The fitted concept sets as safetensors files, by name.
        examples: Gives each concept's top examples, for the page's concept browser. It too is called once.
        overview: A table of several runs' scores, with which the page opens.
        subgroups: The scores of the data's subgroups.

    Examples:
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
        examples: Callable[[], Examples] = Examples,
        overview: Overview | None = None,
        subgroups: pd.DataFrame | None = None,
    ) -> None:
        clean = privacy.cleaner_for(provenance.config)
        fields = ("meaning", "reason", "warnings", "conventions")
        self._metrics = {id: privacy.cleaned_metric(metric, clean, fields) for id, metric in metrics.items()}
        self._clean_names = privacy.cleaner_for(provenance.config, of_names=True)
        self._metrics = {id: privacy.cleaned_tables(metric, self._clean_names) for id, metric in self._metrics.items()}
        config = privacy.recorded_config(provenance.config, clean)
        self.provenance = replace(privacy.cleaned_provenance(provenance, clean), config=config)
        self._draw_galleries = galleries
        self._concept_files = dict(concept_files or {})
        self._draw_examples = examples
        self._overview = overview
        self._subgroups = None
        if subgroups is not None and not subgroups.empty:
            self._subgroups = privacy.cleaned_table(subgroups, self._clean_names)

    def __getitem__(self, id: str) -> MetricResults:
        if id not in self._metrics:
            raise InputError(f"The report has no metric {id!r}. {suggestion(id, self._metrics)}")
        fields: dict[str, Any] = vars(self._metrics[id]) | {"page": lambda: self._section_page(id)}
        return ShownResults(**fields)

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __repr__(self) -> str:
        summary = "\n".join([summary_text(self.results), *(f"warning: {text}" for text in self.warnings)])
        return "\n\n".join([*conclusions_text(self._conclusions), summary])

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

    @property
    def conclusions(self) -> dict[str, tuple[str, str, str, str]]:
        """By concept set, four sentences: what it keeps, how it does against rivals, its weakest point, what next."""
        return {name: conclusion.sentences for name, conclusion in self._conclusions.items()}

    @property
    def sweep(self) -> pd.DataFrame:
        """With several concept sets, a row for each headline and set, in which seeds are averaged. Else it is empty.

        The columns are set, method, layer, count, l0, seeds, id, score, value, low, high, spread (between the seeds)
        and enough, which marks the smallest set of a method and layer that keeps within 0.05 of its best one.
        """
        return self._sweep.copy()

    @property
    def subgroups(self) -> pd.DataFrame:
        """If the data has subgroups, a row for each of them and each score that is computed from single samples.

        The columns are id, set, score, by, subgroup, n, value, low, high, difference (from the other subgroups
        together) and verdict: `better`, `worse` or `unclear`, and empty under ten samples.
        """
        return pd.DataFrame(columns=list(COLUMNS)) if self._subgroups is None else self._subgroups.copy()

    @cached_property
    def _sweep(self) -> pd.DataFrame:
        return sweep_of(self._metrics, self.provenance)

    @cached_property
    def _conclusions(self) -> dict[str, Conclusion]:
        return conclusions_of(self._metrics, self.provenance, self._sweep, self.subgroups)

    @cached_property
    def _galleries(self) -> Sequence[Gallery]:
        return [privacy.cleaned_gallery(gallery, self._clean_names) for gallery in self._draw_galleries()]

    @cached_property
    def _examples(self) -> Examples:
        examples = self._draw_examples()
        clean = privacy.cleaner_for({})
        samples = {index: replace(sample, name=clean(sample.name)) for index, sample in examples.samples.items()}
        return replace(examples, samples=samples)

    @cached_property
    def _published(self) -> dict[str, MetricResults]:
        """The results as pages and exports hold them."""
        return {id: privacy.without_participants(metric) for id, metric in self._metrics.items()}

    def to_frame(self) -> pd.DataFrame:
        """A row for each result. NaN is undefined, and the verdict is empty for a score that is not tested.

        The columns are dimension, id, set, score, value, low, high, baseline, n, baseline_low, baseline_high, p_value
        and verdict. With rivals there are also rival, rival_value, rival_difference, rival_low, rival_high and
        rival_verdict, and with the untrained control there is untrained.

        Examples:
            >>> truth = pd.DataFrame({"id": range(6), "striped": [0, 0, 0, 1, 1, 1]})
            >>> report = cg.evaluate_tables(truth, truth)
            >>> report.to_frame()[["score", "value"]].head(1)
               score  value
            0  error    0.0
        """
        return results_frame(self.results)

    def scalars(self) -> dict[str, float]:
        """The defined values, for any logger. The keys are `ID/SCORE`, or `ID/SET/SCORE` in a run with several sets.

        Examples:
            >>> truth = pd.DataFrame({"id": range(6), "striped": [0, 0, 0, 1, 1, 1]})
            >>> cg.evaluate_tables(truth, truth, intervals=False).scalars()["concept_accuracy/error"]
            0.0
        """
        has_several_sets = len({result.set for result in self.results} - {""}) > 1
        values = {}
        for result in self.results:
            place = f"{result.id}/{result.set}" if has_several_sets and result.set else result.id
            if result.value is not None:
                values[f"{place}/{result.score}"] = float(result.value)
        return values

    def without_samples(self) -> "Report":
        """The same results with no picture, text or file name of any sample, as patients' data may need.

        Examples:
            >>> report.without_samples().save("runs/to_share")  # doctest: +SKIP
        """
        clean = privacy.without_sample_names
        fields = ("reason", "warnings")
        return Report(
            {
                id: privacy.cleaned_metric(privacy.without_sample_ids(metric), clean, fields)
                for id, metric in self._metrics.items()
            },
            privacy.cleaned_provenance(self.provenance, clean),
            concept_files=self._concept_files,
            overview=self._overview and replace(self._overview, pictures={}),
            subgroups=self._subgroups,
        )

    def save(self, folder: str | Path) -> None:
        """Write a run folder: the page, the results as JSON, the tables as CSV, and the fitted concepts.

        Args:
            folder: It must be new or empty, and appears whole or not at all.

        Examples:
            >>> report.save("runs/first")  # doctest: +SKIP
        """
        contents = storage.Contents(
            self._metrics,
            self.provenance,
            self._galleries,
            self._concept_files,
            self._examples,
            self._overview,
            self._subgroups,
        )
        with new_folder(Path(folder)) as scratch:
            storage.write(contents, scratch, self.conclusions)
            self._write_sweep(scratch)
            write_page(self._document(), scratch)

    def export(self, folder: str | Path, *, concepts: str | int | Iterable[str | int] = ()) -> None:
        """Write the page, and for a paper its figures, galleries, tables, a methods text and BibTeX.

        Args:
            folder: It must be new or empty. `load` cannot read it; use `save` for that.
            concepts: Concepts that the page's browser and the galleries must show, by name, by number, in ranges
                such as `"100-199"`, or by the label that they match best. Default: the browser has up to 2,048 of each
                set, and the galleries its first six.

        Examples:
            >>> cg.Report.load("runs/first").export("paper", concepts=[300, 301])  # doctest: +SKIP
        """
        if isinstance(concepts, str) or not isinstance(concepts, Iterable):
            concepts = [concepts]
        with new_folder(Path(folder)) as scratch:
            write_page(document := self._document([str(concept) for concept in concepts]), scratch)
            write_exports(document, scratch)
            (scratch / "results.csv").write_bytes(csv_bytes(self.to_frame()))
            self._write_sweep(scratch)
            storage.write_subgroups(self._subgroups, scratch)
            storage.write_tables(self._published, scratch, storage.FileNames())

    def figures(self) -> "dict[str, Figure]":
        """Every chart and gallery as a new matplotlib figure, by its exported name. `get_label()` gives its caption.

        Examples:
            >>> figure = report.figures()["galleries/examples_nmf"]  # doctest: +SKIP
            >>> figure.savefig("examples.png", dpi=300)  # doctest: +SKIP
        """
        return figures_of(self._document())

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a run folder written by this or an earlier release. It needs neither the model nor the data.

        Args:
            folder: What `save` or `conceptgauge run` wrote.

        Raises:
            InputError: If it is no run folder, is damaged, or comes from a newer release.

        Examples:
            >>> report = cg.Report.load("runs/first")  # doctest: +SKIP
        """
        stored = storage.read(Path(folder))
        return cls(
            stored.metrics,
            stored.provenance,
            galleries=lambda: stored.galleries,
            concept_files=stored.concept_files,
            examples=lambda: stored.examples,
            overview=stored.overview,
            subgroups=stored.subgroups,
        )

    def _document(self, concepts: Sequence[str] = ()) -> Document:
        browser = browser_of(self._published, self._examples, self.provenance, concepts)
        return replace(
            self._with_subgroups(
                run_document(self._published, self.provenance, self._galleries, browser, self._overview)
            ),
            conclusions=ranked(self._conclusions.values()),
            sweep=None if self._sweep.empty else sweep_table(self._sweep),
            sweep_rows=self._sweep,
            tradeoffs=sweep_plots(self._sweep, self._metrics),
        )

    def _with_subgroups(self, document: Document) -> Document:
        return replace(document, sections=[with_subgroups(section, self.subgroups) for section in document.sections])

    def _write_sweep(self, folder: Path) -> None:
        if not self._sweep.empty:
            (folder / "sweep.csv").write_bytes(csv_bytes(self._sweep))

    def _section_page(self, id: str) -> str:
        """The page of one metric, without examples."""
        metrics = {id: self._published[id]}
        galleries = [gallery for gallery in self._galleries if gallery.id == id]
        document = run_document(metrics, self.provenance, galleries, Browser([], Examples()))
        return render_page(replace(self._with_subgroups(document), is_excerpt=True))
