"""Plain implementations of the audits, for the toy cases. Each gives some scores by name."""

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.linear_model import Ridge
from toys import inputs_of

import conceptgauge as cg


@torch.no_grad()
def bottleneck_of(case):
    net = case.model.source
    return net.bottleneck(net.late(net.early(inputs_of(case.data))).mean((2, 3))).numpy()


def one_hot(codes):
    return pd.get_dummies(codes).to_numpy(float)


def explained_beyond_labels(target, codes, scores, folds):
    """`codes` is samples x concepts, `scores` has each concept's samples x channels, and `target` may hold NaN."""
    labels = np.hstack([one_hot(column) for column in codes.T])
    features = []
    for column, channels in zip(codes.T, scores, strict=True):
        for channel in channels.T:
            for has_value in one_hot(column).T == 1:
                feature = np.zeros(len(column))
                if np.ptp(channel[has_value]):
                    feature[has_value] = stats.zscore(stats.rankdata(channel[has_value]))
                features.append(feature / np.sqrt(sum(each.shape[1] for each in scores)))
    both = np.column_stack([labels, *features])
    gained = variance = 0
    for y in target.T:
        products = []
        for fold in set(folds):
            fit, test = ~np.isnan(y) & (folds != fold), ~np.isnan(y) & (folds == fold)
            a, b = (Ridge().fit(x[fit], y[fit]).predict(x[test]) for x in (labels, both))
            products += list((y[test] - a) * (b - a))
        gained += np.mean(products)
        variance += np.nanvar(y)
    return gained / variance


def class_target(codes):
    return np.where(np.isnan(codes)[:, None], np.nan, one_hot(codes))


def leakages(target, codes, scores, folds):
    pairs = [
        explained_beyond_labels(class_target(codes[:, other]), codes[:, [own]], [scores[own]], folds)
        for own in range(len(scores))
        for other in range(len(scores))
        if own != other
    ]
    return {"task_leakage": explained_beyond_labels(target, codes, scores, folds), "concept_leakage": np.mean(pairs)}


def leakage(case):
    target = case.data.labels.astype(float)
    if case.model.task in ("classification", "binary"):
        target = one_hot(target)
    folds = cg.core.Bootstrap(len(target), 0, groups=case.data.groups).folds(5)
    return leakages(
        target.reshape(len(target), -1), case.data.concepts.values, bottleneck_of(case).T[:, :, None], folds
    )


@torch.no_grad()
def locality(case):
    """On the layer `late`, whose 4 x 4 cells are 4 pixels wide. The box is 5 pixels wide."""
    net, images = case.model.source, inputs_of(case.data)
    changes = []
    for sample, image in enumerate(images):
        donor = images[(sample + len(images) // 3) % len(images)]
        maps = net.late(net.early(image[None]))[0]
        concept = maps.mean((1, 2)).argmax()
        row, column = divmod(int(maps[concept].argmax()), 4)
        top, left = (min(max(round(4 * cell - 0.5), 0), 11) for cell in (row, column))
        inside, outside = image.clone(), donor.clone()
        inside[:, top : top + 5, left : left + 5] = donor[:, top : top + 5, left : left + 5]
        outside[:, top : top + 5, left : left + 5] = image[:, top : top + 5, left : left + 5]
        after = net.late(net.early(torch.stack([inside, outside])))[:, concept, row, column]
        changes.append((after - maps[concept, row, column]).numpy())
    inside, outside = np.square(changes).sum(0)
    return {"locality": inside / (inside + outside)}


@torch.no_grad()
def scaled_outputs(case, images):
    outputs = case.model.source(images)
    if case.model.task == "classification":
        return outputs.softmax(1).numpy()
    return (outputs if case.model.task == "regression" else outputs.sigmoid()).numpy()


def group_accuracy(case):
    predicted = scaled_outputs(case, inputs_of(case.data))[:, -1] > 0.5
    is_right = pd.Series(predicted == case.data.labels)
    right = {}
    for name, column in zip(case.data.concepts.names, case.data.concepts.values.T, strict=True):
        groups = is_right.groupby([column, case.data.labels])
        right[f"worst_group/{name}"] = groups.mean()[groups.size() >= 5].min()
    return right


def fill(case):
    """Of the mask `red`."""
    changes = []
    for sample, image in enumerate(inputs_of(case.data)):
        masks = case.data.masks_at(sample, (16, 16))
        if 0 in masks.concepts:
            region = torch.tensor(masks.planes[0])
            versions = image.repeat(3, 1, 1, 1)
            for version, where in zip(versions[1:], (region, region.roll((8, 8), (0, 1)) & ~region), strict=True):
                version[:, where] = image[:, ~region].mean(1, keepdim=True)
            outputs = scaled_outputs(case, versions)
            changes.append(outputs[0] - outputs[1:])
    effect, placebo = np.abs(np.mean(changes, axis=0))
    return {"excess/red": (effect - placebo).mean()}
