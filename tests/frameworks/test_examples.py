"""Run the example programs. Each asserts its results, on every rank."""

import subprocess
import sys

import pytest

from tests.processes import ROOT, make_loopback_environment


@pytest.mark.parametrize(
    "command",
    [
        "lightning_validation.py",
        "lightning_validation.py 2",
        "flax_evaluation.py",
        "clu_evaluation.py",
        "keras_callback.py",
    ],
)
def test_example_succeeds(command, tmp_path):
    name, *arguments = command.split()
    subprocess.run(
        [sys.executable, ROOT / "docs" / "examples" / name, *arguments],
        cwd=tmp_path,
        env=make_loopback_environment(),
        timeout=600,
        check=True,
    )
