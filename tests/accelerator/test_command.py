"""`python -m tests.accelerator`, run on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import arraymetrics as am
from tests.accelerator.cases import load_coco_case

ROOT = Path(__file__).parents[2]
OPTIONAL_PACKAGES = (
    *("pytest", "array_api_strict", "jiwer", "shapely", "msgspec"),
    *("pycocotools", "faster_coco_eval", "hotcoco", "ultrafast_pycocotools", "vernier"),
)
# Importing a name that maps to None in `sys.modules` raises ModuleNotFoundError.
LAUNCHER = """
import runpy, sys
sys.modules.update(dict.fromkeys({blocked_packages}))
runpy.run_module("tests.accelerator", run_name="__main__")
"""


def run_command(*arguments, blocked_packages=()):
    launcher = LAUNCHER.format(blocked_packages=blocked_packages)
    command = [sys.executable, "-c", launcher, "--device=cpu", "--short", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)


def test_reports_that_no_backend_is_installed():
    process = run_command(blocked_packages=(*OPTIONAL_PACKAGES, "torch", "jax", "cupy"))
    assert process.stderr.strip() == "None of torch, JAX and CuPy has a cpu device."


@pytest.mark.backends("torch")
def test_needs_only_the_package_and_a_backend(backend):
    process = run_command("--library=torch", "--case=boxes", blocked_packages=OPTIONAL_PACKAGES)
    assert process.returncode == 0, process.stdout + process.stderr
    assert process.stdout.count("not installed") == 3


@pytest.mark.backends("torch")
def test_evaluates_coco_files(backend, data):
    directory = data / "coco-val2017-yolact-100"
    paths = directory / "gt.json", directory / "dt_yolact_base.json"
    process = run_command("--library=torch", "--coco", *paths)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "dt_yolact_base.json: torch, padded" in process.stdout


def test_coco_case_reproduces_pycocotools(data):
    directory = data / "coco-val2017-yolact-100"
    expected = json.loads((directory / "expected.json").read_text())["results"]["yolact_base"]
    case = load_coco_case(directory / expected["gt"], directory / expected["dt"])
    result = am.mean_average_precision(*case.make_data(case.timed_batch_count * case.batch_size))
    keys = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large")
    assert [result[key] for key in keys] == pytest.approx(expected["stats"][:6], abs=1e-12)
