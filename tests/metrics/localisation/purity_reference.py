"""Purity written plainly, for the toy network."""

import numpy as np
from metrics.references import Plain, landmarks_of, peak


def part_purity(case):
    """Patches of 2 pixels on the 8 x 8 grid, in the top 4 images of different groups."""
    landmarks, purities = landmarks_of(case), []
    for maps in Plain(case).maps.numpy().swapaxes(0, 1):
        located = [sample for sample in range(len(maps)) if peak(maps[sample]) is not None]
        strongest_of = {}
        for sample in sorted(located, key=lambda sample: -maps[sample].max()):
            strongest_of.setdefault(case.data.groups[sample], sample)
        top = list(strongest_of.values())[:4]
        if top:
            inside = [(np.abs(landmarks[sample] - (2 * peak(maps[sample]) + 1)) <= 1).all(1) for sample in top]
            purities.append(np.mean(inside, axis=0).max())
    return {"purity": np.mean(purities)}
