"""The metrics, each defined once as an accumulator."""
