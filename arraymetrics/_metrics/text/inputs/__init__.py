"""Step 1: validate a batch in any input format, and move it to one device."""
