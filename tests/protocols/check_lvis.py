"""Checks that the installed LVIS API still gives the recorded results.

`python -m tests.protocols.check_lvis` needs the package lvis, but not its dependency OpenCV.
"""

import json
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import pytest

from tests.protocols import oracles

if __name__ == "__main__":
    sys.modules["cv2"] = ModuleType("cv2")  # lvis uses it only for drawing
    recorded = json.loads(oracles.RECORDED.read_text())["seeded"]
    with tempfile.TemporaryDirectory() as directory:
        for protocol in "lvis", "lvis_fixed":
            actual = oracles.evaluate_seeded_cases(protocol, Path(directory))
            expected = [pytest.approx(result, abs=1e-12) for result in recorded[protocol]]
            assert actual == expected, f"The LVIS API's results for {protocol!r} have changed."
