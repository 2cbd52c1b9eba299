"""The state on one device: merging, tracing, capacity and donation."""

import dataclasses
import functools
import pickle
import re

import jax
import numpy as np
import pytest

from arraymetrics._core.accumulator import Column, Layout
from arraymetrics.jax._append import append_rows
from tests.epochs import NAMES, TEXT, assert_same, make_epoch
from tests.jax.updates import (
    ALL,
    CAPACITY,
    EARLY,
    LATE,
    make_batches,
    make_metric,
    make_update_step,
    stack_trees,
    update_metric,
)

for_each_metric = pytest.mark.parametrize("name", NAMES)
for_boxes_and_text = pytest.mark.parametrize("name", ["boxes", *TEXT])


@for_each_metric
def test_update_leaves_the_old_state_usable(name):
    metric = make_metric(name)
    early_state = update_metric(metric, name, EARLY)
    assert_same(
        metric.compute(update_metric(metric, name, LATE, early_state)),
        make_epoch(name).compute_expected(),
    )
    assert_same(metric.compute(early_state), make_epoch(name).compute_expected(EARLY))


@for_each_metric
def test_merge(name):
    metric = make_metric(name)
    merged = metric.merge(update_metric(metric, name, EARLY), update_metric(metric, name, LATE))
    assert_same(
        metric.compute(metric.merge(metric.init(), merged)), make_epoch(name).compute_expected()
    )


def test_merge_without_image_ids_preserves_the_image_order():
    metric, rows = make_metric("boxes"), [*LATE[:16], *EARLY]
    states = [
        metric.update(metric.init(), *make_epoch("boxes").get_list_batch(batch_rows, ids=False)[:2])
        for batch_rows in (rows[:16], rows[16:])
    ]
    assert_same(
        metric.compute(metric.merge(*states)), make_epoch("boxes").compute_expected(rows, ids=False)
    )


@pytest.mark.parametrize("name", ["boxes", "wer"])
def test_an_epoch_runs_in_one_scan(name):
    metric = make_metric(name)

    @jax.jit
    def evaluate_epoch(epoch):
        step = make_update_step(metric)
        state, _ = jax.lax.scan(
            lambda state, batch: (step(state, batch), None), metric.init(), epoch
        )
        return metric.compute(metric.merge(metric.init(), state))

    assert_same(
        evaluate_epoch(stack_trees(make_batches(name))), make_epoch(name).compute_expected()
    )


@for_boxes_and_text
def test_each_method_is_traced_once_for_each_shape(name):
    def run_epoch(rows):
        metric = pickle.loads(pickle.dumps(make_metric(name)))  # equal settings share compiled code
        metric.compute(metric.merge(update_metric(metric, name, rows), metric.init()))

    run_epoch(EARLY)
    with jax.no_tracing():
        run_epoch(ALL)
        run_epoch(LATE[:1])


@for_boxes_and_text
def test_a_step_keeps_the_types_of_the_state(name):
    metric = make_metric(name)
    initial_types = jax.tree.map(jax.typeof, metric.init())
    assert jax.tree.map(jax.typeof, update_metric(metric, name)) == initial_types


def test_a_full_state_raises_or_under_jit_gives_nan():
    metric = make_metric("boxes")
    state = update_metric(metric, "boxes", [*ALL, *ALL, *ALL])
    assert state["used"]["detections"] == CAPACITY
    single_epoch, double_epoch = (
        update_metric(metric, "boxes"),
        update_metric(metric, "boxes", [*ALL, *ALL]),
    )
    assert_same(metric.compute(double_epoch), make_epoch("boxes").compute_expected())
    for full_state in (
        state,
        metric.merge(metric.init(), state),
        metric.merge(single_epoch, double_epoch),
    ):
        with pytest.raises(ValueError, match="Raise `capacity`"):
            metric.compute(full_state)
    result = jax.jit(metric.compute)(state)
    assert all(np.isnan(value).all() for key, value in result.items() if key != "classes")
    assert metric.counts(state)["dropped_rows"] > 0


@pytest.mark.parametrize("capacity", [5, 30])
def test_rows_are_appended_up_to_the_capacity(capacity):
    """A slice near the end of a table must neither shift nor overwrite the used rows."""
    columns = {"label": Column("int16"), "words": Column("int32", (2,))}
    layout, rng = Layout({}, {"a": columns, "b": columns}), np.random.default_rng(0)
    jitted_append = jax.jit(functools.partial(append_rows, layout))

    def make_table(row_count):
        """Create random rows. Those with a negative label are padding."""
        labels = rng.integers(-9, 9, row_count)
        return {"label": labels, "words": rng.integers(99, size=(row_count, 2))}

    def list_rows(table):
        return np.column_stack([table["label"], table["words"]]).tolist()

    for _ in range(20):
        tables = layout.make_empty_state(jax.numpy.zeros(0), capacity).tables
        used_rows, expected_rows = dict.fromkeys(tables, 0), {name: [] for name in tables}
        for _ in range(8):
            new_tables = {"a": make_table(12), "b": make_table(3)}
            tables, needed_rows = jitted_append(tables, used_rows, new_tables)
            for name, table in jax.device_get(tables).items():
                valid_rows = [row for row in list_rows(new_tables[name]) if row[0] >= 0]
                assert needed_rows[name] == used_rows[name] + len(valid_rows)
                expected_rows[name] = (expected_rows[name] + valid_rows)[:capacity]
                used_rows[name] = len(expected_rows[name])
                padding_rows = [[-1, 0, 0]] * (capacity - used_rows[name])
                assert list_rows(table) == expected_rows[name] + padding_rows


def test_on_a_gpu_appending_has_no_loop_and_scatters_only_one_index():
    metric = make_metric("boxes")
    traced = jax.jit(metric.merge).trace(metric.init(), metric.init())
    functions = traced.lower(lowering_platforms=("cuda",)).as_text().split("func.func")
    # JAX 0.12 emits a fallback loop for each `cumsum`, for compilers without that operation.
    main_functions = [text for text in functions if "chlo.scan.impl" not in text.partition("(")[0]]
    operations = re.findall(r'= "?stablehlo\.(\w+)', "".join(main_functions))
    assert "while" not in operations
    assert operations.count("scatter") == 1


def count_needed_capacity(rows):
    """Count the capacity that the images `rows` need, directly from the inputs."""
    preds, target, _ = make_epoch("boxes").get_batch(rows)
    return max(len(rows), int((preds["labels"] >= 0).sum()), int((target["labels"] >= 0).sum()))


def test_usage_and_the_overflow_error_report_the_needed_capacity():
    metric, rows = make_metric("boxes"), [*ALL] * 3
    assert metric.usage(metric.init()) == (0, CAPACITY)
    assert metric.usage(update_metric(metric, "boxes")) == (count_needed_capacity(ALL), CAPACITY)
    full_state = update_metric(metric, "boxes", rows)
    needed = count_needed_capacity(rows)
    assert metric.counts(full_state)["dropped_rows"] > needed - CAPACITY  # includes targets
    for state in (full_state, jax.device_get(full_state), metric.merge(metric.init(), full_state)):
        assert metric.usage(state) == (needed, CAPACITY)
        for call in (metric.compute, metric.report, lambda state: metric.grow(state, 1_000)):
            with pytest.raises(ValueError, match=f"Raise `capacity` to {needed},"):
                call(state)
    with pytest.raises(TypeError, match="outside `jit`"):
        jax.jit(metric.usage)(full_state)


def test_a_state_grows_and_keeps_its_rows():
    metric = make_metric("boxes")
    small_state = make_metric("boxes", capacity=count_needed_capacity(EARLY)).init()
    small_state = metric.merge(small_state, update_metric(metric, "boxes", EARLY))
    assert metric.usage(small_state) == (count_needed_capacity(EARLY),) * 2
    state = update_metric(metric, "boxes", LATE, metric.grow(small_state, CAPACITY))
    jax.tree.map(np.testing.assert_array_equal, state, update_metric(metric, "boxes"))
    expected_stack = stack_trees([metric.grow(small_state, CAPACITY)] * 2)
    jax.tree.map(
        np.testing.assert_array_equal,
        metric.grow(stack_trees([small_state] * 2), CAPACITY),
        expected_stack,
    )
    with pytest.raises(ValueError, match="capacity of 256, got 9"):
        metric.grow(state, 9)


def test_capacity_is_derived_from_num_images_and_max_detections():
    metric = make_metric("boxes", capacity=None, num_images=50, max_detection_thresholds=[1, 300])
    assert metric.capacity == len(metric.init()["detections"]["score"]) == 15_000
    assert dataclasses.replace(metric, capacity=7).capacity == 7
    assert make_metric("keypoints", capacity=None, num_images=50).capacity == 1_000
    for sizes in ({"capacity": None}, {"num_images": 5}):
        with pytest.raises(TypeError, match="one of `capacity` and `num_images`"):
            make_metric("boxes", **sizes)


def test_dropped_row_count_does_not_overflow_over_many_devices():
    metric = make_metric("boxes", capacity=1)
    state = update_metric(metric, "boxes", EARLY)
    dropped = metric.counts(state)["dropped_rows"]
    state = metric.reduce(stack_trees([state] * 32))
    assert metric.counts(state)["dropped_rows"] == 32 * dropped > 0
    for _ in range(27):
        state = metric.merge(state, state)
    assert metric.counts(state)["dropped_rows"] >= 2**32 * dropped


@pytest.mark.parametrize(
    ("name", "settings"), [("boxes", {"box_format": "xywh"}), ("cer", {"alphabet": "cba "})]
)
def test_state_from_other_settings_is_rejected(name, settings):
    metric, other_state = make_metric(name), make_metric(name, **settings).init()
    for call in (
        lambda: metric.compute(other_state),
        lambda: metric.merge(metric.init(), other_state),
        lambda: metric.compute(update_metric(metric, name, EARLY, other_state)),
        lambda: metric.compute(jax.jit(metric.merge)(metric.init(), other_state)),
        lambda: metric.compute(metric.reduce(stack_trees([metric.init(), other_state]))),
    ):
        with pytest.raises(ValueError, match="other settings"):
            call()


def apply_collective(collective, state, device_count=3):
    """Return the result of `collective` over copies of `state`, with `vmap` in place of devices."""
    mapped = jax.vmap(lambda device_state: collective(device_state, "data"), axis_name="data")
    states = mapped(stack_trees([state] * device_count))
    return jax.tree.map(lambda leaf: leaf[0], states)


@pytest.mark.parametrize("name", ["boxes", "cer"])
@pytest.mark.parametrize(
    ("misuse", "hint"),
    [
        (lambda state: apply_collective(jax.lax.psum, state), "`lax.psum`.*`reduce`"),
        (lambda state: jax.tree.map(np.zeros_like, state), "zeros.*`init`"),
    ],
    ids=["summed", "zeroed"],
)
def test_a_summed_or_zeroed_state_raises_with_a_hint(name, misuse, hint):
    metric = make_metric(name)
    corrupted_state = misuse(update_metric(metric, name, EARLY))
    updated_state = update_metric(metric, name, EARLY, corrupted_state)
    for state in (
        corrupted_state,
        updated_state,
        misuse(updated_state),
        jax.jit(metric.merge)(metric.init(), updated_state),
    ):
        with pytest.raises(ValueError, match=hint):
            metric.compute(state)


def test_an_averaged_state_raises_with_a_hint():
    metric = make_metric("cer")
    with pytest.raises(ValueError, match=r"`lax\.pmean`.*`reduce`"):
        metric.compute(apply_collective(jax.lax.pmean, metric.init()))


def test_invalid_state_arguments_are_rejected():
    metric = make_metric("boxes")
    with pytest.raises(TypeError, match="init"):
        metric.compute(None)
    with pytest.raises(ValueError, match="init"):
        metric.compute(make_metric("ocr").init())
    with pytest.raises(ValueError, match="other settings"):
        metric.compute(make_metric("masks").init())
    with pytest.raises(ValueError, match="reduce"):
        metric.compute(stack_trees([metric.init()] * 2))
    with pytest.raises(ValueError, match="leading axis"):
        metric.reduce(metric.init())
    with pytest.raises(ValueError, match="format version 3"):
        metric.compute(metric.init() | {"stamp": np.int32([3, 0])})


def test_a_donated_state_is_updated_in_place():
    capacity = 1_000_003
    metric = make_metric("boxes", capacity=capacity)
    state, batch = metric.init(), make_batches("boxes")[0]
    step = jax.jit(make_update_step(metric), donate_argnums=0).lower(state, batch).compile()
    assert step.memory_analysis().temp_size_in_bytes < capacity
    assert step.memory_analysis().alias_size_in_bytes >= sum(
        leaf.nbytes for leaf in jax.tree.leaves(state)
    )
    full_size_operations = set(re.findall(rf"= \w+\[{capacity}\b\S* ([\w-]+)\(", step.as_text()))
    in_place_operations = {"dynamic-update-slice"}
    assert full_size_operations & in_place_operations
    non_copying_operations = {"parameter", "fusion", "bitcast", "get-tuple-element"}
    assert full_size_operations <= in_place_operations | non_copying_operations
    assert step(state, batch)["used"]["images"] == 16
    assert state["detections"]["score"].is_deleted()
