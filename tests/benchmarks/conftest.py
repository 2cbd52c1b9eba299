"""Collect `run_as_test.py` only with `--benchmarks`, although it matches pytest's `*_test.py`."""


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "run_as_test.py" and not config.getoption("--benchmarks"):
        return True
    return None
