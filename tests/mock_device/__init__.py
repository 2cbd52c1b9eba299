"""Mock accelerators that run on the CPU, selected with `--mock-device`.

They reproduce an accelerator's results and operation counts, not its timings. Installing one
patches its library for the rest of the process.
"""

from collections import Counter

# "launches" counts kernel launches, and "host_syncs" counts host synchronizations.
OPERATION_COUNTS = Counter()


def count_operations(function, *arguments):
    """Return the increase of `OPERATION_COUNTS` during `function(*arguments)`."""
    initial_counts = OPERATION_COUNTS.copy()
    function(*arguments)
    return OPERATION_COUNTS - initial_counts
