"""The words of the methods text, and the papers that it cites, by their keys in references.bib."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from typing import Any

_FOLDER = files("conceptgauge.report")
PHRASES: dict[str, dict[str, str]] = tomllib.loads((_FOLDER / "methods.toml").read_text(encoding="utf-8"))
ABBREVIATIONS = {word.lower(): word for word in ("AUC", "F1", "IoU", "KL", "L0", "NCC", "NEC", "RMSE", "ROC", "TCAV")}
PAPERS = {
    "concept_accuracy": ["koh2020concept"],
    "intervention": ["koh2020concept"],
    "leakage": ["parisini2025leakage"],
    "sparse_probing": ["gurnee2023finding", "karvonen2025saebench"],
    "part_consistency": ["huang2023evaluation"],
    "part_purity": ["nauta2023pipnet"],
    "locality": ["sacha2024interpretability"],
    "explanation_size": ["desantis2026learning", "srivastava2024vlg", "nauta2023pipnet"],
    "tcav": ["kim2018interpretability"],
    "cace": ["goyal2019explaining"],
    "completeness": ["yeh2020completeness"],
    "concept_shap": ["yeh2020completeness"],
    "sobol": ["fel2023craft"],
    "deletion": ["fel2023holistic"],
    "insertion": ["fel2023holistic"],
    "steering": ["tan2024analysing"],
    "erasure": ["belrose2023leace"],
    "contributions": ["sundararajan2017axiomatic"],
    "group_accuracy": ["sagawa2020distributionally"],
    "reconstruction": ["karvonen2025saebench"],
    "loss_recovered": ["karvonen2025saebench"],
    "unit_iou": ["bau2017network"],
    "net2vec": ["fong2018net2vec"],
    "unit_agreement": ["oikarinen2025evaluating"],
    "naming": ["oikarinen2023clip"],
    "part_stability": ["huang2023evaluation"],
    "dictionary_stability": ["paulo2025sparse"],
    "utility": ["colin2022what"],
    "simulated_utility": ["colin2022what"],
}
"""By a metric's name: where its question or its formula comes from. Its conventions say how it is computed here."""
_OF_METHODS = {
    "nmf": ("fel2023craft", "ding2010convex"),
    "pca": ("fel2023holistic",),
    "kmeans": ("fel2023holistic",),
    "completeness": ("yeh2020completeness",),
    "words": ("moayeri2023text",),
    "cavs": ("kim2018interpretability",),
}


def papers_of_set(options: Mapping[str, Any]) -> tuple[str, ...]:
    """The papers behind a concept set, from its options in a run's config."""
    if "gemma-scope" in str(options.get("path", "")).lower():
        return ("lieberum2024gemma",)
    return _OF_METHODS.get(str(options.get("method") or options.get("kind")), ())


def bibliography(papers: Iterable[str]) -> str:
    """A BibTeX file of these papers, each once."""
    text = (_FOLDER / "references.bib").read_text(encoding="utf-8")
    entries = {entry[1]: entry[0] for entry in re.finditer(r"@\w+{(\w+),.*?\n}\n", text, re.DOTALL)}
    return "\n".join(entries[key] for key in dict.fromkeys(papers))
