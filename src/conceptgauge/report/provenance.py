"""What produced a report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from conceptgauge.version import package_versions


@dataclass(frozen=True)
class Choices:
    """What was chosen for a user who named no metrics: in words, and as the tables of a config."""

    notes: tuple[str, ...]
    left_out: Mapping[str, str]
    """By metric, why it was not run."""
    config: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The resolved config, the seed, package versions, content hashes of `model` and `data`, and run-wide warnings."""

    title: str
    config: Mapping[str, Any]
    seed: int
    fingerprints: Mapping[str, str | None]
    versions: Mapping[str, str] = field(default_factory=package_versions)
    warnings: tuple[str, ...] = ()
    concept_counts: Mapping[str, int] = field(default_factory=dict)
    """How many concepts each set has."""
    layers: Mapping[str, str] = field(default_factory=dict)
    """Each set's layer, also where a file names it."""
    channels: Mapping[str, int] = field(default_factory=dict)
    """How many channels each set's layer has."""
    predicted_classes: int | None = None
    """How many different classes the model predicts on the data, if that was counted."""
    class_names: tuple[str, ...] = ()
    """The published names of classes that the tables give by number, if they are known."""
    choices: Choices | None = None

    def options_of(self, concept_set: str) -> Mapping[str, Any]:
        """The set's kind and options, as far as the run states them."""
        sets = self.config.get("concepts", {})
        options: Mapping[str, Any] = sets.get(concept_set, {}) if isinstance(sets, Mapping) else {}
        return options

    def is_wide(self, concept_set: str) -> bool:
        """Whether the set is known to have more concepts than its layer has channels."""
        return concept_set in self.channels and self.concept_counts[concept_set] > self.channels[concept_set]


class SetFacts(NamedTuple):
    """What a concept set is, in words. Each is empty where the run does not say."""

    layer: str
    kind: str
    concepts: str


def facts_of(provenance: Provenance, concept_set: str) -> SetFacts:
    """The set's layer, its kind, and its number of concepts."""
    options = provenance.options_of(concept_set)
    kind = str(options.get("kind", ""))
    if options.get("method"):
        kind += f" ({options['method']})"
    # Version 1 stored no counts, but some kinds have theirs among their options.
    count = provenance.concept_counts.get(concept_set) or options.get("count") or len(options.get("names") or ())
    return SetFacts(str(options.get("layer") or ""), kind, str(count or ""))
