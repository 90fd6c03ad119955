"""Reading files as people save them, and writing so that nothing is left half-written."""
