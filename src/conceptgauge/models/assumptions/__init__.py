"""What a run takes for granted about a model, each tested on a few small batches. docs/models.md lists them."""
