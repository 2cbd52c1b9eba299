"""JAX states through Orbax checkpoints."""

import functools

import jax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from flax.nnx.training.metrics import MetricState
from jax.sharding import AxisType

from arraymetrics.jax import as_nnx
from tests.epochs import NAMES, STORED, assert_same, make_epoch
from tests.jax.steps import SHARDED, make_mesh, make_shard_map_step, put_on_mesh
from tests.jax.updates import (
    CAPACITY,
    EARLY,
    LATE,
    load_saved_state,
    make_batches,
    make_metric,
    update_metric,
)


def save_and_restore(state, template, directory):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(directory / "state", state)
        checkpointer.wait_until_finished()
        return checkpointer.restore(directory / "state", template)


@pytest.mark.parametrize("name", NAMES)
def test_a_state_resumes_mid_epoch(name, tmp_path):
    metric = make_metric(name)
    state = save_and_restore(update_metric(metric, name, EARLY), metric.init(), tmp_path)
    assert_same(
        metric.compute(update_metric(metric, name, LATE, state)),
        make_epoch(name).compute_expected(),
    )


@pytest.mark.parametrize("name", [name for name, version in STORED if version == 1])
@pytest.mark.filterwarnings("ignore:Sharding info not provided")
def test_a_version_1_checkpoint_resumes_through_upgrade(name, tmp_path):
    metric, version_1_state = make_metric(name), jax.device_put(load_saved_state(name, 1))
    state = metric.upgrade(save_and_restore(version_1_state, None, tmp_path))
    assert_same(
        metric.compute(update_metric(metric, name, LATE, state)),
        make_epoch(name).compute_expected(),
    )


@pytest.mark.filterwarnings("ignore:Sharding info not provided")
@pytest.mark.parametrize("has_template", [False, True])
def test_a_grown_state_resumes(has_template, tmp_path):
    metric = make_metric("boxes", capacity=CAPACITY // 8)
    state = update_metric(metric, "boxes", EARLY, metric.grow(metric.init(), CAPACITY))
    template = metric.grow(metric.init(), CAPACITY) if has_template else None
    state = metric.upgrade(save_and_restore(state, template, tmp_path))
    assert_same(
        metric.compute(update_metric(metric, "boxes", LATE, state)),
        make_epoch("boxes").compute_expected(),
    )


@pytest.mark.filterwarnings("ignore:Sharding info not provided")
def test_an_nnx_metric_resumes_from_a_pure_dict(tmp_path):
    metric = make_metric("boxes", capacity=CAPACITY // 8)
    saved, resumed = as_nnx(metric), as_nnx(metric)
    grown_state = metric.grow(metric.init(), CAPACITY)
    saved.state.set_value(update_metric(metric, "boxes", EARLY, grown_state))
    pure_dict = save_and_restore(nnx.to_pure_dict(nnx.state(saved)), None, tmp_path)
    variables = nnx.state(resumed)
    nnx.replace_by_pure_dict(variables, pure_dict)
    nnx.update(resumed, variables)
    assert_same(
        metric.compute(update_metric(metric, "boxes", LATE, resumed.state.get_value())),
        make_epoch("boxes").compute_expected(),
    )


@pytest.mark.filterwarnings("ignore:Sharding info not provided")
def test_an_nnx_checkpoint_with_one_variable_resumes_through_upgrade(tmp_path):
    name = "boxes"
    # An earlier release kept the whole state dict in one variable.
    variables = nnx.State({"state": MetricState(jax.device_put(load_saved_state(name, 2)))})
    saved = save_and_restore(variables, None, tmp_path)
    metric = make_metric(name)
    resumed = as_nnx(metric)
    resumed.state.set_value(metric.upgrade(saved["state"]["value"]))
    assert_same(
        metric.compute(update_metric(metric, name, LATE, resumed.state.get_value())),
        make_epoch(name).compute_expected(),
    )


def test_the_states_of_all_devices_resume(tmp_path):
    metric, mesh = make_metric("boxes", capacity=CAPACITY // 8), make_mesh(AxisType.Explicit)
    first, *rest = put_on_mesh(make_batches("boxes"), mesh, SHARDED)
    step, states = make_shard_map_step(metric, mesh)
    states = save_and_restore(step(states, first), make_shard_map_step(metric, mesh)[1], tmp_path)
    state = jax.device_get(metric.reduce(functools.reduce(step, rest, states)))
    assert_same(make_metric("boxes").compute(state), make_epoch("boxes").compute_expected())


def test_a_checkpoint_from_other_settings_is_rejected(tmp_path):
    metric = make_metric("boxes", box_format="xywh")
    state = save_and_restore(make_metric("boxes").init(), metric.init(), tmp_path)
    with pytest.raises(ValueError, match="other settings"):
        metric.compute(state)
