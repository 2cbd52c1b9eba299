"""Instance matching: decide which prediction matches which target.

It knows nothing of any metric. `engine.match_instances` is the entry point.
"""
