"""The accumulator interface, and the code that evaluates, streams and serializes accumulators."""
