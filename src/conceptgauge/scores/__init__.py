"""From a score's finished draws to its interval, verdict and table. Nothing here imports torch."""
