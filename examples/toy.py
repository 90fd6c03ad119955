"""The model and the data that extension.toml names."""

import conceptgauge as cg


def network():
    return cg.testing.toy_case().model.source


def samples(split):
    case = cg.testing.toy_case()
    return case.fit_data if split == "train" else case.data
