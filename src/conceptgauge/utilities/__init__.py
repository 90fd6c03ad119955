"""Small things that every layer uses: arrays and tensors, errors, options and seeds."""
