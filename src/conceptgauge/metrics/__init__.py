"""The metrics, in a folder for each of the seven dimensions."""
