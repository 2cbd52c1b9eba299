"""Check and time every metric on an accelerator: `python -m tests.accelerator`.

This needs only arraymetrics and one of torch, JAX and CuPy. NumPy's results are the expected
values, so no module here may import pytest or a third-party evaluator at import time. Add an entry
to `cases.CASES` for each new metric.
"""
