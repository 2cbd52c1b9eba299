"""Compute the precision-recall curves and their summary from the stored matches."""
