"""A run's results: saving, loading, comparing and showing them. Nothing here needs torch to import."""
