"""What the metrics of several dimensions share."""
