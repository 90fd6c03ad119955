"""The causal concept effect (Goyal et al. 2019)."""
