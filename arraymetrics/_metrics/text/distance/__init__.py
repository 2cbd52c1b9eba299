"""Edit distances: with Myers' algorithm on any device, and with rapidfuzz on the host."""
