"""Mean average precision. `accumulator` shows the pipeline: parse, match, store and score."""
