"""Tables of predictions and targets, their geometries, and instance matching."""
