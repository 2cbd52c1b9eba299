"""A public module whose dependency is missing names the extra that installs it."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "dependency", "extra"),
    [("torch", "torch", "torch"), ("jax", "jax", "jax"), ("cocoeval", "pycocotools", "coco")],
)
def test_import_error_names_the_extra(module, dependency, extra):
    code = f"import sys; sys.modules[{dependency!r}] = None; import arraymetrics.{module}"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    message = process.stderr.splitlines()[-1]
    assert message.startswith("ModuleNotFoundError")
    assert message.endswith(f"Install arraymetrics with its `{extra}` extra.")
