"""The metrics, in the order of the seven dimensions."""
