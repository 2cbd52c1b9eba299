"""Step 2: convert logits, classes, codes or strings to tokens that can be compared."""
