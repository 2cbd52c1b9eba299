"""The state of mean average precision: its tables, and the handling of repeated images."""
