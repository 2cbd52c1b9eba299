"""Run the benchmarks under pytest, which collects this file only with `--benchmarks` or by name.

    pytest tests/benchmarks/run_as_test.py --device cuda [-k boxes] [--basetemp DIRECTORY]

Each suite prints its table, writes it as JSON to the temporary directory, and fails if results
differ. Timings are reported but not asserted.
"""

import subprocess
import sys

import pytest

from tests.benchmarks import SUITES


@pytest.mark.parametrize("suite", SUITES)
def test_suite_results_match_peers(suite, pytestconfig, tmp_path_factory, capfd):
    # A subprocess selects the device before any framework is imported.
    command = [sys.executable, "-m", "tests.benchmarks", suite]
    command += ["--device", pytestconfig.getoption("--device")]
    command += ["--json", tmp_path_factory.getbasetemp() / f"{suite}.json"]
    if pytestconfig.getoption("--smoke"):
        command += ["--smoke", "--repeats=1"]
    with capfd.disabled():
        print()
        assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == 0
