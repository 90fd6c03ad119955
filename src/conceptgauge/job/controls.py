"""What a run holds its scores against, besides chance."""

from conceptgauge.utilities.options import Options


class Controls(Options):
    """What a run holds its scores against, besides chance."""

    rivals: bool | None = None
    """Also score cheap explanations at the same layer, for a second verdict. It needs `fit_data`. Default: only if the
    metrics are left out."""
    untrained: bool = False
    """Repeat the run on a copy of the model with new, random weights, and show its values beside the model's."""
