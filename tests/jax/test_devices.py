"""Data-parallel evaluation on 8 CPU devices, and in two processes."""

import re
import socket

import jax
import pytest
from jax.sharding import AxisType

from tests.epochs import NAMES, TEXT, assert_same, make_epoch
from tests.jax.ranks import SCENARIOS
from tests.jax.steps import (
    REPLICATED,
    SHARDED,
    list_collective_shapes,
    make_device_states,
    make_mesh,
    make_shard_map_step,
    make_sharded_jit_step,
    put_on_mesh,
)
from tests.jax.updates import (
    CAPACITY,
    EARLY,
    make_batches,
    make_metric,
    make_update_step,
    stack_trees,
    update_metric,
)
from tests.processes import assert_passed, run_ranks

SLOW = pytest.mark.slow_on_jax
AXIS_TYPES = [AxisType.Explicit, AxisType.Auto]
DEVICE_COUNT = 8
# Too small for the whole data set, but enough for the shard of each device.
DEVICE_CAPACITY = CAPACITY // DEVICE_COUNT


def mark_slow_except(quick_names, names):
    """Return `names` as parameters. Each compiles for seconds, so `--quick` runs `quick_names`."""
    return [name if name in quick_names else pytest.param(name, marks=SLOW) for name in names]


def make_per_device_metric(name):
    return (
        make_metric(name, capacity=DEVICE_CAPACITY)
        if make_epoch(name).is_detection
        else make_metric(name)
    )


def run_steps(step, state, inputs):
    """Return the final state, and the shapes that `step` transfers between devices."""
    compiled = step.lower(state, inputs[0]).compile()
    for batch in inputs:
        # Unlike `step`, the compiled program rejects a state whose sharding has changed.
        state = compiled(state, batch)
    return state, list_collective_shapes(compiled)


def assert_same_as_single_device(name, state, metric=None):
    """Compare the results. Without `metric`, `state` is fetched and computed on one device."""
    result = metric.compute(state) if metric else make_metric(name).compute(jax.device_get(state))
    assert_same(
        result,
        make_metric(name).compute(update_metric(make_metric(name), name)),
        1e-6 if metric else 0,
    )
    assert_same(result, make_epoch(name).compute_expected())


def assert_tables_are_not_transferred(transferred_shapes):
    assert transferred_shapes
    assert not [shape for shape in transferred_shapes if re.search(rf"\[{CAPACITY}\b", shape)]


@pytest.mark.parametrize("axis_type", AXIS_TYPES, ids=str)
@pytest.mark.parametrize("name", mark_slow_except(["boxes", "wer"], ["boxes", *TEXT]))
def test_sharded_jit(name, axis_type):
    metric, mesh = make_metric(name), make_mesh(axis_type)
    state, transferred_shapes = run_steps(
        *make_sharded_jit_step(metric, mesh), put_on_mesh(make_batches(name), mesh, SHARDED)
    )
    assert_tables_are_not_transferred(transferred_shapes)
    assert all(column.is_fully_replicated for column in jax.tree.leaves(state))
    assert_same_as_single_device(name, state, metric if axis_type == AxisType.Explicit else None)


@pytest.mark.parametrize("name", ["boxes", "cer"])
@pytest.mark.slow_on_jax
def test_jit_with_in_shardings(name):
    metric, mesh = make_metric(name), make_mesh(AxisType.Auto)
    shardings = jax.NamedSharding(mesh, REPLICATED), jax.NamedSharding(mesh, SHARDED)
    step = jax.jit(make_update_step(metric), in_shardings=shardings)
    state, transferred_shapes = run_steps(step, jax.device_get(metric.init()), make_batches(name))
    assert_tables_are_not_transferred(transferred_shapes)
    assert_same_as_single_device(name, state)


@pytest.mark.cross_section
@pytest.mark.parametrize("axis_type", [AxisType.Explicit, pytest.param(AxisType.Auto, marks=SLOW)])
@pytest.mark.parametrize("name", mark_slow_except(["boxes", "wer"], NAMES))
def test_shard_map(name, axis_type):
    metric, mesh = make_per_device_metric(name), make_mesh(axis_type)
    with jax.set_mesh(mesh):
        states, transferred_shapes = run_steps(
            *make_shard_map_step(metric, mesh), put_on_mesh(make_batches(name), mesh, SHARDED)
        )
        state = metric.reduce(states)
    assert not transferred_shapes
    assert_same_as_single_device(name, state, metric if axis_type == AxisType.Auto else None)


@pytest.mark.parametrize("name", ["boxes", "ocr"])
def test_pmap(name):
    metric = make_per_device_metric(name)
    step = jax.pmap(make_update_step(metric), devices=jax.devices("cpu"))
    inputs = jax.tree.map(
        lambda leaf: leaf.reshape(DEVICE_COUNT, -1, *leaf.shape[1:]), make_batches(name)
    )
    states, transferred_shapes = run_steps(step, make_device_states(metric, DEVICE_COUNT), inputs)
    assert not transferred_shapes
    assert_same_as_single_device(name, metric.reduce(states))


@pytest.mark.parametrize("name", NAMES)
def test_every_method_can_be_traced_inside_shard_map(name):
    metric, mesh = make_metric(name), make_mesh(AxisType.Explicit)

    @jax.shard_map(mesh=mesh, in_specs=SHARDED, out_specs=SHARDED)
    def evaluate_shard(batch):
        state = metric.merge(metric.init(), make_update_step(metric)(metric.init(), batch))
        result = metric.compute(metric.reduce(jax.lax.all_gather(state, "data")))
        return jax.tree.map(lambda leaf: leaf[None], result)

    shapes = jax.eval_shape(evaluate_shard, put_on_mesh(make_batches(name)[0], mesh, SHARDED))
    assert {leaf.shape[0] for leaf in jax.tree.leaves(shapes)} == {DEVICE_COUNT}


@pytest.mark.parametrize("axis_type", AXIS_TYPES, ids=str)
def test_shard_map_over_only_the_data_axis_of_a_mesh(axis_type):
    metric = make_metric("boxes")
    mesh = jax.make_mesh((4, 2), ("data", "model"), (axis_type,) * 2, devices=jax.devices("cpu"))

    @jax.shard_map(mesh=mesh, in_specs=SHARDED, out_specs=SHARDED, axis_names={"data"})
    def update_shard(batch):
        return jax.tree.map(lambda leaf: leaf[None], make_update_step(metric)(metric.init(), batch))

    batch = put_on_mesh(make_batches("boxes")[0], mesh, jax.P(("data", "model")))
    state = jax.eval_shape(lambda batch: metric.reduce(update_shard(batch)), batch)
    assert state["detections"]["score"].shape == (4 * CAPACITY,)


def test_overflow_on_one_device_raises_despite_free_capacity_on_others():
    metric = make_per_device_metric("boxes")
    full_state = metric.merge(metric.init(), update_metric(make_metric("boxes"), "boxes"))
    early_state = metric.merge(metric.init(), update_metric(make_metric("boxes"), "boxes", EARLY))
    device_states = [*[metric.init()] * (DEVICE_COUNT - 2), early_state, full_state]
    states = put_on_mesh(stack_trees(device_states), make_mesh(AxisType.Explicit), SHARDED)
    needed = (make_epoch("boxes").preds["labels"] >= 0).sum()
    assert metric.usage(states) == (needed, DEVICE_CAPACITY)
    with pytest.raises(ValueError, match=f"Raise `capacity` to {needed}, which the fullest device"):
        make_metric("boxes").compute(metric.reduce(states))


@pytest.mark.parametrize("axis_type", AXIS_TYPES, ids=str)
def test_grow_preserves_the_sharding(axis_type):
    metric = make_per_device_metric("boxes")
    states = put_on_mesh(make_device_states(metric, DEVICE_COUNT), make_mesh(axis_type), SHARDED)
    grown_states = metric.grow(states, 50)
    assert metric.usage(grown_states) == (0, 50)
    for old, new in zip(jax.tree.leaves(states), jax.tree.leaves(grown_states), strict=True):
        assert new.sharding.is_equivalent_to(old.sharding, new.ndim)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return run_ranks("tests.jax.ranks", 2, tmp_path_factory.mktemp("ranks"), port)


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow_on_jax
def test_two_processes(outcomes, scenario):
    assert_passed(outcomes, scenario)
