"""The metrics that were made for sparse autoencoders. They serve other concept kinds too, and span five dimensions."""
