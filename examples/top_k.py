"""A small TopK autoencoder (Gao et al. 2024), for the examples that need a dictionary to evaluate."""

import torch
from torch import Tensor, nn

STEPS, BATCH = 400, 256


class TopK(nn.Module):
    def __init__(self, mean: Tensor, latents: int, active: int) -> None:
        super().__init__()
        self.active = active
        self.offset = nn.Parameter(mean.clone())
        self.vectors = nn.Parameter(nn.functional.normalize(torch.randn(latents, len(mean))))
        self.encoder = nn.Linear(len(mean), latents)
        self.encoder.weight.data = self.vectors.data.clone()

    def encode(self, activations: Tensor) -> Tensor:
        responses = self.encoder(activations - self.offset).relu()
        top = responses.topk(self.active)
        return torch.zeros_like(responses).scatter(1, top.indices, top.values)

    def decode(self, codes: Tensor) -> Tensor:
        return codes @ nn.functional.normalize(self.vectors) + self.offset


def train_top_k(rows: Tensor, latents: int, active: int, seed: int) -> TopK:
    torch.manual_seed(seed)
    model = TopK(rows.mean(0), latents, active)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(STEPS):
        batch = rows[torch.randint(len(rows), (BATCH,))]
        optimizer.zero_grad()
        (model.decode(model.encode(batch)) - batch).square().mean().backward()
        optimizer.step()
    return model
