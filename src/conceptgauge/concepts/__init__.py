"""Ways to turn one layer's output into concept scores: one file for each kind."""
