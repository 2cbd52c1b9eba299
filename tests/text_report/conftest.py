import gzip
import json

import pytest


@pytest.fixture(scope="session")
def librispeech(data):
    """The columns `id`, `ref`, `hyp` and `hyp2`, and the results of other tools for them."""
    directory = data / "asr-librispeech-two-systems"
    with gzip.open(directory / "pairs.jsonl.gz") as file:
        rows = list(map(json.loads, file))
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return columns, json.loads((directory / "expected.json").read_text("utf-8"))
