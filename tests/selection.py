"""Checks that every test is selected by at least one nox session.

As a pytest plugin (`-p tests.selection --record-selection=FILE`), it records which tests one run
collected, selected and skipped. `python -m tests.selection DIRECTORY` combines the records in the
subdirectories. It fails if a collected test was never selected, or a test file never collected.
"""

import json
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


class SelectionRecorder:
    def __init__(self, output_path):
        self.output_path = output_path
        self.collected, self.selected, self.skip_reasons = [], [], {}

    def pytest_itemcollected(self, item):
        if not item.get_closest_marker("cuda"):  # those need a GPU, and the `cuda` session
            self.collected.append(item.nodeid)

    def pytest_collection_finish(self, session):
        self.selected = [item.nodeid for item in session.items]

    def pytest_runtest_logreport(self, report):
        if report.skipped and not hasattr(report, "wasxfail"):
            _, _, self.skip_reasons[report.nodeid] = report.longrepr

    def pytest_sessionfinish(self):
        record = {
            "collected": self.collected,
            "selected": self.selected,
            "skip_reasons": self.skip_reasons,
        }
        self.output_path.write_text(json.dumps(record))


def pytest_addoption(parser):
    parser.addoption("--record-selection", type=Path, help="JSON file for the selected node ids")


def pytest_configure(config):
    if output_path := config.getoption("--record-selection"):
        config.pluginmanager.register(SelectionRecorder(output_path))


def find_unselected(records, test_files):
    """Return the `test_files` that no run collected, and the node ids that no run selected."""
    collected = {node_id for record in records for node_id in record["collected"]}
    selected = {node_id for record in records for node_id in record["selected"]}
    collected_files = {node_id.partition("::")[0] for node_id in collected}
    return sorted((set(test_files) - collected_files) | (collected - selected))


def find_always_skipped(records):
    """Return the skip reason of each test that was skipped by every run that selected it."""
    skip_reasons, executed = {}, set()
    for record in records:
        skip_reasons |= record["skip_reasons"]
        executed |= set(record["selected"]) - set(record["skip_reasons"])
    return {node_id: reason for node_id, reason in skip_reasons.items() if node_id not in executed}


def main(results_directory):
    records = [json.loads(path.read_text()) for path in results_directory.glob("*/*.json")]
    paths = ROOT.glob("tests/**/test_*.py")
    unselected = find_unselected(records, [path.relative_to(ROOT).as_posix() for path in paths])
    for node_id, reason in sorted(find_always_skipped(records).items()):
        print(f"{node_id}: {reason}")
    for node_id in unselected:
        print(f"{node_id}: selected by no session")
    print(f"{len(records)} pytest runs left {len(unselected)} tests or test files unselected.")
    return 1 if unselected else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
