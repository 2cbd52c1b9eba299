"""The `Metric` contract, for every class."""

import copy
import pickle

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from arraymetrics._array.pytree import list_leaves, map_leaves
from tests.backends import Backend
from tests.epochs import DETECTION, NAMES, assert_same, make_epoch, split_into_batches
from tests.torch.updates import (
    ALL,
    EARLY,
    LATE,
    list_state_tensors,
    make_batch,
    make_metric,
    run_forward,
    update_metric,
)

for_each_metric = pytest.mark.parametrize("name", NAMES)


@for_each_metric
def test_update_after_compute_continues_accumulating(name, device):
    metric = update_metric(make_metric(name), name, EARLY, device)
    assert_same(metric.compute(), make_epoch(name).compute_expected(EARLY))
    assert_same(
        update_metric(metric, name, LATE, device).compute(), make_epoch(name).compute_expected()
    )


@for_each_metric
@pytest.mark.parametrize("settings", [{}, {"dist_sync_on_step": True, "compute_on_cpu": True}])
def test_forward_returns_the_batch_result_and_accumulates(name, settings, device):
    metric = update_metric(make_metric(name, **settings), name, EARLY, device)
    for rows in split_into_batches(LATE, 11):
        assert_same(
            run_forward(metric, name, rows, device), make_epoch(name).compute_expected(rows)
        )
    assert_same(metric.compute(), make_epoch(name).compute_expected())


def test_forward_keeps_the_order_of_arrival(device):
    metric = make_metric("boxes")
    for rows in split_into_batches(ALL[::-1], 10):
        metric(*make_batch("boxes", rows, device, ids=False)[:2])
    assert_same(metric.compute(), make_epoch("boxes").compute_expected(ALL[::-1], ids=False))


class OperationCounter(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = self.elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.calls += 1
        self.elements += sum(x.numel() for x in list_leaves(result) if isinstance(x, torch.Tensor))
        return result


@pytest.mark.parametrize("settings", [{}, {"compute_on_cpu": True}])
def test_forward_cost_is_independent_of_the_state_size(settings, device):
    def count_forward_operations(metric):
        with OperationCounter() as counter:
            for _ in range(3):
                metric(*make_batch("boxes", EARLY, device, ids=False)[:2])
        return counter.calls, counter.elements

    large_metric = update_metric(make_metric("boxes", **settings), "boxes", ALL, device, ids=False)
    for _ in range(13):  # 300,000 images
        large_metric.merge_state(large_metric)
    empty_metric = make_metric("boxes", **settings).to(device)
    for large_count, empty_count in zip(
        count_forward_operations(large_metric), count_forward_operations(empty_metric), strict=True
    ):
        assert large_count < 1.1 * empty_count


@for_each_metric
def test_reset_discards_matched_and_buffered_batches(name, device):
    metric = update_metric(make_metric(name), name, EARLY, device)
    metric.compute()
    update_metric(metric, name, EARLY, device).reset()
    assert_same(
        update_metric(metric, name, LATE, device).compute(), make_epoch(name).compute_expected(LATE)
    )


@for_each_metric
@pytest.mark.parametrize(
    "duplicate",
    [lambda m: m.clone(), copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))],
    ids=["clone", "deepcopy", "pickle"],
)
def test_copies_are_independent(name, duplicate, device):
    metric = update_metric(make_metric(name), name, EARLY, device)
    assert_same(
        update_metric(duplicate(metric), name, LATE, device).compute(),
        make_epoch(name).compute_expected(),
    )
    assert_same(metric.compute(), make_epoch(name).compute_expected(EARLY))


@for_each_metric
@pytest.mark.parametrize("source", ["metric", "metric_state", "state_dict"])
def test_merge_state_puts_the_incoming_batches_first(name, source, device):
    other = update_metric(make_metric(name), name, EARLY, ids=False)
    other.persistent(True)
    metric = update_metric(make_metric(name), name, LATE, device, ids=False)
    metric.compute()  # `merge_state` must invalidate this cached result
    state_getters = {"metric_state": lambda: other.metric_state, "state_dict": other.state_dict}
    metric.merge_state(state_getters[source]() if source in state_getters else other)
    assert_same(other.compute(), make_epoch(name).compute_expected(EARLY, ids=False))
    other.reset()
    assert_same(metric.compute(), make_epoch(name).compute_expected(ids=False))


@for_each_metric
@pytest.mark.filterwarnings("error")
def test_merging_into_a_new_metric_counts_as_an_update(name):
    metric = make_metric(name)
    metric.merge_state(update_metric(make_metric(name), name, ALL))
    metric.merge_state(make_metric(name))
    assert_same(metric.compute(), make_epoch(name).compute_expected())


@for_each_metric
@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no TorchScript")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_can_be_scripted(name):
    metric = update_metric(make_metric(name), name, EARLY)
    assert isinstance(torch.jit.script(metric), torch.jit.ScriptModule)
    assert_same(metric.compute(), make_epoch(name).compute_expected(EARLY))


@for_each_metric
def test_metric_is_hashable_and_not_persistent_by_default(name):
    metric = update_metric(make_metric(name), name, EARLY)
    assert len({metric, metric, metric.clone()}) == 2
    assert metric.state_dict() == {}
    assert_same(metric.compute(), make_epoch(name).compute_expected(EARLY))


@for_each_metric
def test_plot_accepts_zero_one_or_several_results(name):
    import matplotlib as mpl

    mpl.use("agg")
    metric = update_metric(make_metric(name), name, EARLY)
    values = [run_forward(make_metric(name), name, rows) for rows in (EARLY, LATE)]
    for figure, axes in (metric.plot(), metric.plot(values[0]), metric.plot(values)):
        assert axes.lines
        mpl.pyplot.close(figure)


@for_each_metric
@pytest.mark.parametrize(
    "cast",
    [
        lambda model: model.half(),
        lambda model: model.to(torch.bfloat16),
        lambda model: model.type(torch.half),
        lambda model: model[0].set_dtype(torch.half),
    ],
    ids=["half", "to", "type", "set_dtype"],
)
def test_casting_the_module_changes_nothing(name, cast, device):
    def compute_after(change):
        model = torch.nn.ModuleList([make_metric(name)]).to(device)
        update_metric(model[0], name, range(8), device).compute()
        update_metric(model[0], name, range(8, 16), device)
        change(model)
        return update_metric(model[0], name, LATE, device).compute()

    torch.testing.assert_close(compute_after(cast), compute_after(lambda _: None), rtol=0, atol=0)


@for_each_metric
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_autocast_changes_nothing(name, dtype, device):
    def compute_results():
        metric = update_metric(make_metric(name), name, EARLY, device)
        preds, target, keywords = make_batch(name, LATE, device)
        preds = map_leaves(lambda x: x.to(dtype) if x.is_floating_point() else x, preds)
        return metric(preds, target, **keywords), metric.compute()

    expected = compute_results()
    with torch.autocast(device, dtype=dtype):
        torch.testing.assert_close(compute_results(), expected, rtol=0, atol=0)
    assert_same(expected[1], make_epoch(name).compute_expected())  # exact in half precision


@for_each_metric
def test_inference_mode_can_be_entered_and_left(name, device):
    with torch.inference_mode():
        metric = update_metric(make_metric(name), name, range(8), device)
    run_forward(metric, name, range(8, 16), device)
    with torch.inference_mode():
        assert_same(metric.compute(), make_epoch(name).compute_expected(EARLY))
        update_metric(metric, name, LATE, device)
    assert_same(metric.compute(), make_epoch(name).compute_expected())
    metric.reset()
    assert_same(
        update_metric(metric, name, LATE, device).compute(), make_epoch(name).compute_expected(LATE)
    )


@pytest.mark.parametrize("name", ["boxes", "cer"])
def test_torch_compile_excludes_the_metric_from_its_graph(name, device):
    metric, graphs = make_metric(name), []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def validation_step(call, preds, target, keywords):
        return call(preds, target, **keywords)

    validation_step(metric.update, *make_batch(name, EARLY, device))
    assert_same(
        validation_step(metric, *make_batch(name, LATE, device)),
        make_epoch(name).compute_expected(LATE),
    )
    assert_same(
        torch.compile(lambda: metric.compute(), backend="eager")(),
        make_epoch(name).compute_expected(),
    )
    assert not graphs


@for_each_metric
def test_state_has_no_gradient_and_no_reference_to_inputs(name, device):
    metric = make_metric(name)
    for call, rows in ((metric, EARLY), (metric.update, LATE)):
        preds, target, keywords = inputs = make_batch(name, rows, device)
        map_leaves(lambda x: x.requires_grad_(x.is_floating_point()), preds)
        result = call(preds, target, **keywords)
        assert not any(x.requires_grad for x in list_leaves((result, list_state_tensors(metric))))
        map_leaves(lambda x: x.detach().zero_(), inputs)
    assert_same(metric.compute(), make_epoch(name).compute_expected())


@for_each_metric
@pytest.mark.parametrize("settings", [{}, {"dist_sync_on_step": True}])
def test_rejected_batch_leaves_the_state_unchanged(name, settings, device):
    metric = update_metric(make_metric(name, **settings), name, EARLY, device)
    preds, target, keywords = make_batch(name, LATE, device)
    count = metric.update_count
    for call in (metric.update, metric):
        with pytest.raises(ValueError, match="21"):
            call(preds, target[1:], **keywords)
    assert metric.update_count == count
    assert_same(
        update_metric(metric, name, LATE, device).compute(), make_epoch(name).compute_expected()
    )


@pytest.mark.parametrize("settings", [{}, {"dist_sync_on_step": True}])
def test_invalid_values_in_forward_discard_only_that_batch(settings, device):
    metric = update_metric(make_metric("boxes", **settings), "boxes", EARLY, device)
    preds, target, keywords = make_batch("boxes", LATE, device)
    with pytest.raises(ValueError, match="box_format"):
        metric(preds, [image | {"boxes": -image["boxes"]} for image in target], **keywords)
    assert_same(
        update_metric(metric, "boxes", LATE, device).compute(),
        make_epoch("boxes").compute_expected(),
    )


@pytest.mark.parametrize("name", DETECTION)
def test_interrupt_during_matching_leaves_the_state_unchanged(name, device, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    metric = update_metric(make_metric(name), name, EARLY, device)
    with monkeypatch.context() as patch:
        patch.setattr(type(metric.accumulator), "measure_block", raise_interrupt)
        for call in (metric.compute, lambda: run_forward(metric, name, LATE, device)):
            with pytest.raises(KeyboardInterrupt):
                call()
    assert_same(
        update_metric(metric, name, LATE, device).compute(), make_epoch(name).compute_expected()
    )


def test_single_image_batches_flush_the_buffer_repeatedly(device, tuning):
    tuning(block_rows=20, buffer_blocks=2)
    metric = make_metric("boxes")
    for row in ALL:
        update_metric(metric, "boxes", [row], device, ids=False)
        assert max(map(len, metric.buffer), default=0) <= metric.buffer.header.row_count < 40
    assert_same(metric.compute(), make_epoch("boxes").compute_expected(ids=False))


def test_buffer_merges_chunks_and_preserves_their_order(device, monkeypatch):
    monkeypatch.setattr("arraymetrics._instances.queueing._MAX_BATCHES", 0)
    metric = update_metric(make_metric("boxes"), "boxes", [*ALL] * 4, device, ids=False, size=1)
    assert metric.buffer.header.batch_count == 4 * len(ALL) > len(metric.buffer)
    assert_same(metric.compute(), make_epoch("boxes").compute_expected([*ALL] * 4, ids=False))


def test_predicted_keypoints_may_gain_a_third_value_between_batches(device):
    metric = update_metric(make_metric("keypoints"), "keypoints", EARLY, device)
    preds, target, keywords = make_batch("keypoints", LATE, device)
    for image in preds:
        image["keypoints"] = torch.nn.functional.pad(image["keypoints"], (0, 1), value=1)
    metric.update(preds, target, **keywords)
    assert_same(metric.compute(), make_epoch("keypoints").compute_expected())


def test_batches_may_differ_in_format_and_optional_arguments(device):
    metric, boxes = make_metric("boxes"), make_epoch("boxes")
    for index, rows in enumerate(split_into_batches(ALL, 4)):
        inputs = [boxes.get_list_batch(rows), boxes.get_batch(rows), boxes.get_batch(rows, size=6)][
            index % 3
        ]
        preds, target, keywords = Backend("torch", device).convert(inputs)
        keywords = map_leaves(torch.Tensor.tolist, keywords) if index % 2 else keywords
        metric.update(preds, target, **keywords)
        metric.update([], [])
    assert_same(metric.compute(), boxes.compute_expected())


@pytest.mark.parametrize(
    ("name", "misspelled", "expected"),
    [
        ("boxes", "iou_tresholds", "iou_thresholds"),
        ("ocr", "crop_target", "crop_targets"),
        ("wer", "sync_on_comptue", "sync_on_compute"),
    ],
)
def test_unknown_keyword_error_suggests_the_closest_keyword(name, misspelled, expected):
    with pytest.raises(
        TypeError, match=f"^{make_epoch(name).class_name}.*`{misspelled}`.*`{expected}`"
    ):
        make_metric(name, **{misspelled: None})


def test_the_lists_of_thresholds_are_read_only():
    for metric in (make_metric("boxes"), make_metric("boxes").clone()):
        with pytest.raises(TypeError, match="constructor"):
            metric.max_detection_thresholds[-1] = 300
        with pytest.raises(TypeError, match="constructor"):
            metric.iou_thresholds.append(0.3)
        assert metric.max_detection_thresholds == [1, 10, 100]


def test_settings_are_read_only():
    metric = make_metric("boxes")
    metric.class_metrics = True
    with pytest.raises(AttributeError, match="constructor"):
        metric.box_format = "xywh"
    assert metric.box_format == "xyxy"


@for_each_metric
def test_results_and_counters_are_not_inference_tensors(name, device):
    settings = {"extended_summary": True} if name in DETECTION else {}
    metric = update_metric(make_metric(name, **settings), name, EARLY, device)
    result = type(metric).compute(metric)  # as a subclass's `super().compute()` does
    if name in DETECTION:
        result = [value for key, value in result.items() if not key.endswith("ious")]
    counters = [state for state in metric.metric_state.values() if not isinstance(state, list)]
    assert not any(tensor.is_inference() for tensor in list_leaves([result, counters]))
