"""Detects changes in the private parts of torchmetrics that the package overrides or calls."""

import ast
import inspect
from pathlib import Path

import pytest
import torchmetrics

import arraymetrics
from arraymetrics.torch import _metric as metric

PACKAGE = Path(arraymetrics.__file__).parent
# The leading parameters of each method.
METHODS = {
    "_apply": ["fn", "exclude_state"],
    "_copy_state_dict": [],
    "_filter_kwargs": ["kwargs"],
    "_load_from_state_dict": ["state_dict", "prefix"],
    "_move_list_states_to_cpu": [],
    "_plot": ["val", "ax"],
    "_reduce_states": ["incoming_state"],
    "_sync_dist": ["dist_sync_fn", "process_group"],
    "_wrap_compute": ["compute"],
    "_wrap_update": ["update"],
}
ATTRIBUTES = {
    *("_computed", "_defaults", "_forward_cache", "_is_synced", "_persistent", "_reductions"),
    *("_to_sync", "_update_count", "_update_signature"),
}
FAILURE_HINT = (
    f"torchmetrics {torchmetrics.__version__} has changed; review arraymetrics/torch/_metric.py"
)


def find_private_names(path):
    private_names = {name for name in dir(torchmetrics.SumMetric()) if name[0] == "_" != name[1]}
    nodes = ast.walk(ast.parse(path.read_text("utf-8")))
    used = {getattr(node, field, None) for node in nodes for field in ("attr", "name", "value")}
    return private_names & used


@pytest.mark.parametrize("name", METHODS)
def test_private_method_has_the_expected_signature(name):
    assert hasattr(torchmetrics.Metric, name), FAILURE_HINT
    parameters = list(inspect.signature(getattr(torchmetrics.Metric, name)).parameters)
    assert parameters[1 : 1 + len(METHODS[name])] == METHODS[name], FAILURE_HINT


@pytest.mark.parametrize("name", [name for name in METHODS if name in vars(metric.Metric)])
def test_overridden_method_is_called_by_torchmetrics(name):
    callers = (torchmetrics.Metric, torchmetrics.Metric.__base__, torchmetrics.MetricCollection)
    source = "".join(map(inspect.getsource, callers))
    assert f".{name}(" in source, FAILURE_HINT


def test_the_private_attributes_exist():
    assert vars(torchmetrics.SumMetric()).keys() >= ATTRIBUTES, FAILURE_HINT


def test_only_the_adapter_module_uses_private_names():
    names_by_path = {path: find_private_names(path) for path in PACKAGE.glob("torch/*.py")}
    names_by_path[PACKAGE / "_core" / "streaming.py"] = find_private_names(
        PACKAGE / "_core" / "streaming.py"
    )
    assert names_by_path.pop(Path(metric.__file__)) == METHODS.keys() | ATTRIBUTES
    assert not any(names_by_path.values())
