"""Programs for mypy to check."""
