"""Random concepts that are like a given set in all but their directions, and when they cannot be told from it."""

import torch

from conceptgauge.core import Context, Layer, Needs

_NEGLIGIBLE_SHARE = 0.05


def class_token_obstacle(context: Context, layer: Layer) -> str:
    """A sentence if the outputs follow the tokens before the grid alone, as after a ViT's last block."""
    batch = context.trial(Needs([layer], outputs=True))
    features = batch.features(layer)
    if not features.prefix:
        return ""
    rest = context.model.head(layer).bind(features, batch.inputs)
    is_prefix = torch.arange(features.values.shape[1], device=layer.device)[:, None] < features.prefix
    without_prefix, without_grid = (
        (rest(features.values * is_kept) - batch.outputs).norm() for is_kept in (~is_prefix, is_prefix)
    )
    if without_grid >= _NEGLIGIBLE_SHARE * without_prefix:
        return ""
    return (
        f"After {layer}, the prediction rests on the class token, which the concepts' scores and maps leave out, "
        "so this score cannot tell good concepts from bad ones. Choose an earlier layer."
    )
