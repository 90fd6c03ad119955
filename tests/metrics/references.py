"""Each metric written plainly, for the toy network under any task. Nothing here uses the product's own arithmetic."""

from itertools import permutations

import numpy as np
import torch
from sklearn import metrics
from torch.nn.functional import cosine_similarity, interpolate

from conceptgauge.testing.toys import SIDE, inputs_of


class Plain:
    """A case's activations, and what its task makes of outputs."""

    def __init__(self, case):
        self.case, self.task, self.net = case, case.model.task, case.model.source
        self.images, self.labels = inputs_of(case.data), case.data.labels
        self.layer = case.concepts.layer
        self.maps, self.fit_maps = self.at_layer(self.images), self.at_layer(inputs_of(case.fit_data))
        self.outputs = self.rest(self.maps)

    @torch.no_grad()
    def at_layer(self, images):
        maps = self.net.early(images)
        return maps if self.layer == "early" else self.net.late(maps)

    def rest(self, maps, *, graph=False):
        with torch.set_grad_enabled(graph):
            late = self.net.late(maps) if self.layer == "early" else maps
            return self.net.classifier(self.net.bottleneck(late.mean((2, 3))))

    def logits(self, outputs):
        """One for each target. A binary model's two classes share its logit."""
        return torch.cat([-outputs, outputs], 1) / 2 if self.task == "binary" else outputs

    def scaled(self, outputs):
        if self.task == "classification":
            return outputs.softmax(1)
        if self.task == "binary":
            return torch.cat([1 - outputs.sigmoid(), outputs.sigmoid()], 1)
        return outputs.sigmoid() if self.task == "multilabel" else outputs

    def predict(self, outputs):
        if self.task == "classification":
            return outputs.argmax(1).numpy()
        if self.task == "multilabel":
            return (outputs >= 0).numpy().astype(int)
        return (outputs[:, 0] > 0).numpy().astype(int) if self.task == "binary" else outputs[:, 0].numpy()

    def performance(self, outputs, truth=None):
        truth, predicted = self.labels if truth is None else truth, self.predict(outputs)
        if self.task == "regression":
            return metrics.r2_score(truth, predicted)
        if self.task == "multilabel":
            return np.mean([metrics.balanced_accuracy_score(*pair) for pair in zip(truth.T, predicted.T, strict=True)])
        return metrics.accuracy_score(truth, predicted)

    def members(self, target):
        if self.task == "regression":
            return np.arange(len(self.labels))
        return np.flatnonzero(self.labels[:, target] if self.task == "multilabel" else self.labels == target)

    def through(self, concepts):
        """The outputs when the layer is rebuilt by least squares from some of the case's directions."""
        vectors = self.case.concepts.vectors.double()[list(concepts)]

        def design(maps):
            codes = maps.movedim(1, -1) @ vectors.T
            return torch.cat([codes, torch.ones(*codes.shape[:-1], 1)], -1)

        rows = self.fit_maps.movedim(1, -1).flatten(0, 2)
        weights = np.linalg.lstsq(design(self.fit_maps).flatten(0, 2).numpy(), rows.numpy())[0]
        return self.rest((design(self.maps) @ torch.tensor(weights)).movedim(-1, 1))

    def completeness(self, concepts):
        chance = 0 if self.task == "regression" else 0.5
        return (self.performance(self.through(concepts)) - chance) / (self.performance(self.outputs) - chance)


def bottleneck_of(case, data):
    with torch.no_grad():
        net = case.model.source
        return net.bottleneck(net.late(net.early(inputs_of(data))).mean((2, 3))).numpy()


def concept_accuracy(case):
    scores, truth = bottleneck_of(case, case.data), case.data.concepts.values
    return {
        "error": np.mean((scores >= 0) != truth),
        "mean_f1": metrics.f1_score(truth, scores >= 0, average="macro"),
        "roc_auc": metrics.roc_auc_score(truth, scores),
    }


def intervention(case):
    plain = Plain(case)
    false, true = np.percentile(bottleneck_of(case, case.fit_data), [5, 95], axis=0)
    with torch.no_grad():
        corrected = plain.performance(
            plain.net.classifier(torch.tensor(np.where(case.data.concepts.values, true, false)))
        )
        before = plain.performance(plain.net(plain.images))
    return {"corrected_accuracy": corrected, "gain": corrected - before}


def landmarks_of(case):
    return np.stack([case.data.landmarks_at(sample) for sample in range(len(case.data))])


def peak(values):
    """(x, y), or None for a flat map."""
    return None if values.max() == values.min() else np.array(np.unravel_index(values.argmax(), values.shape)[::-1])


def nearest_landmarks(case):
    """For each class: its units' nearest landmarks and their mean distances. A cell is 2 pixels wide."""
    plain, landmarks = Plain(case), landmarks_of(case)
    classes = getattr(case.concepts, "classes", None) or [None] * 5
    by_class = {}
    for unit, owner in enumerate(classes):
        distances = []
        for sample in range(len(landmarks)) if owner is None else plain.members(owner):
            if (cell := peak(plain.maps[sample, unit].numpy())) is not None:
                distances.append(np.linalg.norm(landmarks[sample] - (2 * cell + 1), axis=1) / np.hypot(SIDE, SIDE))
        if len(distances) >= 5:
            means = np.mean(distances, axis=0)
            by_class.setdefault(owner, []).append((means.argmin(), means.min()))
    return [np.array(rows) for rows in by_class.values()]


def part_distance(case):
    return {"distance": np.mean([rows[:, 1].mean() for rows in nearest_landmarks(case)])}


def redundancy(case):
    return {"redundancy": np.mean([1 - len(set(rows[:, 0])) / len(rows) for rows in nearest_landmarks(case)])}


def hits(case, maps):
    """For each unit, by sample: which landmarks are within 3 pixels of the enlarged map's peak."""
    landmarks, enlarged = landmarks_of(case), interpolate(maps, (SIDE, SIDE), mode="bicubic").numpy()
    by_unit = [{} for _ in range(maps.shape[1])]
    for sample, unit in np.ndindex(maps.shape[:2]):
        if peak(maps[sample, unit].numpy()) is not None:
            by_unit[unit][sample] = (np.abs(landmarks[sample] - peak(enlarged[sample, unit])) <= 3).all(1)
    return by_unit


def part_consistency(case):
    rates = [np.mean(list(unit.values()), axis=0).max() for unit in hits(case, Plain(case).maps) if unit]
    return {"consistency": np.mean(np.array(rates) >= 0.4)}


def part_stability(case):
    plain = Plain(case)
    with case.opened() as (context, _):  # only for the same random numbers
        streams = [context.random.torch("part noise", sample) for sample in range(len(case.data))]
    noise = torch.stack([torch.randn(3, SIDE, SIDE, generator=stream) for stream in streams])
    noisy = plain.at_layer(plain.images + (0.2 * noise).clamp(-0.25, 0.25))
    shares = [
        np.mean([(clean[sample] == changed.get(sample, False)).all() for sample in clean])
        for clean, changed in zip(hits(case, plain.maps), hits(case, noisy), strict=True)
        if clean
    ]
    return {"stability": np.mean(shares)}


def tcav(case):
    plain, scores = Plain(case), {}
    count = plain.logits(plain.outputs).shape[1]
    for target in range(count):
        maps = plain.maps[plain.members(target)].requires_grad_()
        (gradients,) = torch.autograd.grad(plain.logits(plain.rest(maps, graph=True))[:, target].sum(), maps)
        for name, present in zip(case.fit_data.concepts.names, case.fit_data.concepts.values.T == 1, strict=True):
            vector = plain.fit_maps[present].mean(0) - plain.fit_maps[~present].mean(0)
            share = ((gradients * vector).sum((1, 2, 3)) > 0).double().mean().item()
            scores[f"tcav/{name}/{target}" if count > 1 else f"tcav/{name}"] = share
    return scores


def cace(case):
    plain = Plain(case)
    scaled = plain.scaled(plain.outputs)
    return {"effect/large": (scaled[1::2] - scaled[0::2]).mean(0).abs().mean().item()}


def completeness(case):
    return {"completeness": Plain(case).completeness(range(3))}


def fidelity(case):
    plain = Plain(case)
    copy = plain.through(range(3))
    model_logits, copy_logits = plain.logits(plain.outputs), plain.logits(copy)
    if plain.task in ("classification", "binary"):
        top = model_logits.argmax(1, keepdim=True)
        model_logits, copy_logits = model_logits.gather(1, top), copy_logits.gather(1, top)
    return {
        "agreement": plain.performance(copy, plain.predict(plain.outputs)),
        "relative_error": ((model_logits - copy_logits).abs().sum() / model_logits.abs().sum()).item(),
        "accuracy_ratio": plain.performance(copy) / plain.performance(plain.outputs),
    }


def concept_shap(case):
    plain, values = Plain(case), np.zeros(3)
    for order in permutations(range(3)):
        for place, concept in enumerate(order):
            values[concept] += (plain.completeness(order[: place + 1]) - plain.completeness(order[:place])) / 6
    return {"total": values.sum()} | {f"value/{concept}": value for concept, value in enumerate(values)}


def ious(data, maps, thresholds, *, only_where_present):
    """units x concepts."""
    regions = interpolate(maps - thresholds[:, None, None], (SIDE, SIDE), mode="bilinear").numpy() > 0
    masks = np.zeros((len(data), 2, SIDE, SIDE), bool)
    for sample in range(len(data)):
        read = data.masks_at(sample, (SIDE, SIDE))
        masks[sample, read.concepts] = read.planes
    matrix = np.zeros((maps.shape[1], 2))
    for unit, concept in np.ndindex(matrix.shape):
        counted = masks[:, concept].any((1, 2)) if only_where_present else slice(None)
        region, mask = regions[counted, unit], masks[counted, concept]
        matrix[unit, concept] = (region & mask).sum() / (region | mask).sum()
    return matrix


def thresholds_of(maps):
    return maps.transpose(0, 1).flatten(1).quantile(0.9, dim=1)


def unit_iou(case):
    maps = Plain(case).maps
    best = ious(case.data, maps, thresholds_of(maps), only_where_present=False).max(1)
    return {"mean_iou": best.mean(), "detectors": (best > 0.04).sum()}


def net2vec(case):
    plain = Plain(case)
    thresholds = thresholds_of(plain.fit_maps)
    best_units = ious(case.fit_data, plain.fit_maps, thresholds, only_where_present=True).argmax(0)
    return {
        "best_unit_iou": ious(case.data, plain.maps, thresholds, only_where_present=True)[best_units, [0, 1]].mean()
    }


def robustness(case):
    """Of each unit's importance for the clean image's highest output, when the image is twice as bright."""
    plain = Plain(case)
    targets = plain.logits(plain.outputs).argmax(1, keepdim=True)

    def importance(images):
        maps = plain.at_layer(images).requires_grad_()
        (gradients,) = torch.autograd.grad(plain.logits(plain.rest(maps, graph=True)).gather(1, targets).sum(), maps)
        return (maps.detach() * gradients).sum((2, 3))

    similarities = cosine_similarity(importance(plain.images), importance(2 * plain.images))
    scores = {"similarity": similarities.mean().item(), "worst": similarities.min().item()}
    if plain.task != "regression":
        differs = plain.predict(plain.outputs) != plain.predict(plain.rest(plain.at_layer(2 * plain.images)))
        scores["changed_predictions"] = differs.reshape(len(differs), -1).any(1).mean()
    return scores


def task_accuracy(case):
    plain = Plain(case)
    score = {"multilabel": "balanced_accuracy", "regression": "r_squared"}.get(plain.task, "accuracy")
    return {score: plain.performance(plain.outputs)}
