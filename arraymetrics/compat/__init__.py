"""Interfaces of other libraries, implemented with the metrics of this package."""
