import pytest
import torch

import conceptgauge as cg
from conceptgauge.metrics.influence.cace.vae import TrainedVAE


def trained(inputs, concept, **options):
    concepts, labels = concept[:, None].float(), torch.zeros(len(inputs), dtype=torch.long)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        vae = TrainedVAE(cg.ConditionalVAE(hidden_size=32, **options), inputs, [2], 1, pixels=False)
        vae.fit(inputs, concepts, labels, lambda _: None)
    latent = vae.requires_grad_(False).encode(inputs, concepts, labels)
    return vae.decode(latent, concepts, labels), vae.decode(latent, 1 - concepts, labels)


def test_a_counterfactual_image_changes_its_colour_and_keeps_its_place():
    def stripes(green):
        images = torch.zeros(200, 3, 4, 4)
        images[torch.arange(200), green.long(), torch.arange(200) % 4] = 1
        return images

    green = torch.arange(200) < 8  # rare, as where a concept goes with a class
    same, flipped = trained(stripes(green), green, steps=700, beta=1)
    assert (same - stripes(green)).square().sum() / stripes(green).sum() < 0.1
    assert (flipped - stripes(~green)).square().sum() / stripes(green).sum() < 0.1


def test_a_counterfactual_row_moves_only_the_concepts_column():
    concept = torch.arange(200) % 2
    rows = torch.column_stack([100 + 50 * concept, torch.linspace(-1e-3, 1e-3, 200), torch.full((200,), 7)])
    _, flipped = trained(rows, concept, steps=500)
    assert (flipped[:, 0] - (150 - 50 * concept)).abs().mean() < 5
    assert (flipped[:, 1] - rows[:, 1]).abs().mean() < 1e-4
    assert flipped[:, 2] == pytest.approx(7)
