"""Steering, erasure and contributions written plainly, for the toy network and its units or given directions."""

import torch
from metrics.references import Plain


def spread_of(rows):
    covariance = torch.cov(rows.double().T, correction=0)
    return 0.9 * covariance + 0.1 * covariance.diag().diag()


def step_of(vector, rows):
    vector = vector.double()
    return vector / (vector @ torch.linalg.solve(spread_of(rows), vector)).sqrt()


def without(values, vector, rows):
    """... x channels, projected as the reference `rows` say."""
    step = step_of(vector, rows)
    return values - ((values - rows.mean(0)).double() @ torch.linalg.solve(spread_of(rows), step))[..., None] * step


def log_odds(plain, maps):
    logits = plain.logits(plain.rest(maps))
    return logits[:, 1] - logits[:, 0]


def fit_rows(plain):
    return plain.fit_maps.movedim(1, -1).flatten(0, 2)


def steering(case):
    plain, found = Plain(case), {}
    for concept, vector in enumerate(case.concepts.vectors):
        step = step_of(vector, fit_rows(plain))[:, None, None]
        change = log_odds(plain, plain.maps + step) - log_odds(plain, plain.maps - step)
        found[f"effect/{concept}"] = change.mean().item() / 2
    return found


def erasure(case):
    plain, found = Plain(case), {}
    labels, before = torch.tensor(plain.labels), log_odds(plain, plain.maps)
    for concept, vector in enumerate(case.concepts.vectors):
        after = log_odds(plain, without(plain.maps.movedim(1, -1), vector, fit_rows(plain)).movedim(-1, 1))
        found[f"shift/{concept}"] = (after.sigmoid() - before.sigmoid()).abs().mean().item()
        gains = ((after > 0) == labels).double() - ((before > 0) == labels).double()
        found[f"performance_change/{concept}"] = gains.mean().item()
    return found


def contributions(case):
    """Without its units, the layer is 0."""
    plain = Plain(case)
    output, rest = log_odds(plain, plain.maps), log_odds(plain, 0 * plain.maps)
    removed = (output - rest).abs().sum()
    return {"explained": (removed / (removed + rest.abs().sum())).item()}
