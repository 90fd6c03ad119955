"""`help()` on a public name gives its purpose, its arguments and an example that runs."""

import doctest
import inspect
import re

import numpy as np
import pandas as pd
import pytest
import torch

import conceptgauge as cg
from conceptgauge.utilities.options import Options

PACKAGES = [cg, cg.core, cg.data, cg.demo, cg.functional, cg.study, cg.testing]
PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in PACKAGES
    for name in package.__all__
    if inspect.isfunction(getattr(package, name)) or inspect.isclass(getattr(package, name))
}
# Users receive these, and never call their constructors.
HANDED_TO_USERS = ["Batch", "ConceptSet", "Context", "Layer", "Resamples", "State"]
each_public_name = pytest.mark.parametrize("name", PUBLIC)


@each_public_name
def test_its_example_runs(name, tmp_path, monkeypatch):
    """An example may use `cg`, `np`, `pd` and `torch`. Lines that need a user's own files are marked +SKIP."""
    monkeypatch.chdir(tmp_path)
    names = {"cg": cg, "np": np, "pd": pd, "torch": torch}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", names, name, None, 0)
    assert example.examples, "it has no example"
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        assert (
            doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS).run(example).failed == 0
        )


@each_public_name
def test_its_arguments_are_explained(name):
    thing = PUBLIC[name]
    if inspect.isclass(thing) and (issubclass(thing, Exception) or thing.__name__ in HANDED_TO_USERS):
        return
    if inspect.isclass(thing) and issubclass(thing, Options):
        assert all(field.description for field in thing.model_fields.values())
    text = thing.__doc__.partition("Examples:")[0]
    assert [
        argument for argument in inspect.signature(thing).parameters if not re.search(rf"\b{argument}\b", text)
    ] == []
