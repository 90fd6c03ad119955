"""Loading a model, reading and replacing its layers' outputs, and leaving it as it was."""
