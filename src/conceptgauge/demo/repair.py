"""The shortcut model's wrong predictions are traced to the water, which CaCE and TCAV accuse, and it is erased."""

import conceptgauge as cg
from conceptgauge.demo.models import Laboratory

FOLDER = "shortcut_erased"
_LAYER = "features.0"
"""The first convolution. Later layers have already mixed the water into the stripes."""


def audit(laboratory: Laboratory, model: cg.Model) -> cg.Report:
    """Quill and mab differ only in their stripes, so the log-odds between them show what passes for stripes."""
    known = laboratory.fit_data
    labels = {"water": known.concepts.values[:, known.concepts.names.index("water")]}
    pictures = [known.item(sample) for sample in range(len(known))]
    fit_data = cg.Data(pictures, labels=known.labels, class_names=known.class_names, concepts=labels)
    metrics = [cg.Erasure(target="quill", versus="mab"), cg.Contributions(against_label=True)]
    return cg.evaluate(
        model,
        laboratory.data,
        concepts={"suspect": cg.CAVs(_LAYER)},
        metrics=metrics,
        fit_data=fit_data,
        **laboratory.settings,
    )


def story(report: cg.Report) -> str:
    """What the audit found, in its own figures."""
    samples, erasure = report["contributions"].extra_tables["samples"], report["erasure"]
    wrong = samples[samples["prediction"] != samples["label"]]
    (water,) = erasure.table.to_dict("records")
    accuracy, gain = 1 - len(wrong) / len(samples), erasure["performance_change/water"].value or 0
    return (
        f"Of the shortcut model's {len(wrong)} wrong predictions, the background tips {(wrong['rest'] < 0).sum()}. "
        f"Erasing the water from its first layer takes the accuracy from {accuracy:.0%} to {accuracy + gain:.0%}, "
        f"the water's pull on the log-odds of stripes from {water['gap_before']:.1f} to {water['gap_after']:.1f}, "
        f"and a new probe's AUC for it from {water['auc_before']:.2f} to {water['auc_after']:.2f}."
    )
