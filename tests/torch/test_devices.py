"""Device placement of the state, host synchronization, and peak memory."""

import contextlib
import sys
import types
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from arraymetrics._array.pytree import list_leaves
from arraymetrics.torch import MeanAveragePrecision
from arraymetrics.torch._distributed import select_gather_device
from tests.epochs import NAMES, TEXT, assert_same, make_epoch, split_into_batches
from tests.processes import read_memory_usage, run_in_new_process
from tests.torch.updates import (
    ALL,
    EARLY,
    LATE,
    list_state_tensors,
    make_metric,
    run_forward,
    to_tensors,
    update_metric,
)

NON_BLOCKING_METRICS = ("boxes", "keypoints", *TEXT)
for_each_input_format = pytest.mark.parametrize(
    "input_format", ["list", "padded", "host arguments"]
)


def get_state_devices(metric):
    return {tensor.device.type for tensor in list_state_tensors(metric)}


def iter_epoch_batches(name, input_format, device):
    """Yield the dataset as four batches, with per-sample arguments on the device or the host."""
    for rows in split_into_batches(ALL, 10):
        *inputs, keywords = (
            make_epoch(name).get_list_batch(rows)
            if input_format == "list"
            else make_epoch(name).get_batch(rows, 12)
        )
        if input_format == "host arguments":
            keywords = {key: column.tolist() for key, column in keywords.items()}
        yield to_tensors(*inputs, keywords, device=device)


class NoBlockingCopies(TorchFunctionMode):
    """Fails on a host-to-device copy without `non_blocking`, which would synchronize."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        if function in (torch.Tensor.to, torch.tensor, torch.as_tensor, torch.asarray):
            is_upload = result.is_meta and not getattr(args[0], "is_meta", False)
            assert not is_upload or kwargs.get("non_blocking"), f"{function} blocks"
        return result


class UploadRecorder(TorchFunctionMode):
    """Treats the memory of one tensor as pinned, and records the sources of all uploads."""

    def __init__(self, pinned):
        super().__init__()
        self.pinned_address, self.source_addresses = pinned.untyped_storage().data_ptr(), []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.is_pinned:
            return args[0].untyped_storage().data_ptr() == self.pinned_address
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.to and result.is_meta and args[0].is_cpu:
            self.source_addresses.append(args[0].untyped_storage().data_ptr())
        return result


@pytest.mark.parametrize("pinned_name", ["target", "target_lengths", "valid"])
def test_pinned_memory_is_not_uploaded_asynchronously(pinned_name):
    """The caller may refill a pinned tensor before the device has read it."""
    arguments = {
        "target": torch.tensor([[1, 2]]),
        "target_lengths": torch.tensor([2]),
        "valid": torch.tensor([True]),
    }
    metric = make_metric("cer", alphabet=None).to("meta")
    with NoBlockingCopies(), UploadRecorder(arguments[pinned_name]) as recorder:
        metric.update(torch.zeros(1, 4, 3, device="meta"), **arguments)
    assert recorder.source_addresses
    assert recorder.pinned_address not in recorder.source_addresses


@pytest.mark.parametrize("name", NON_BLOCKING_METRICS)
@for_each_input_format
def test_update_moves_to_the_input_device_without_host_sync(name, input_format):
    """`meta` tensors have no values, so any read from the device raises."""
    metric = make_metric(name)
    for batch_index, (preds, target, keywords) in enumerate(
        iter_epoch_batches(name, input_format, "meta")
    ):
        with (
            NoBlockingCopies() if batch_index else contextlib.nullcontext()
        ):  # batch 0 moves the metric
            metric.update(preds, target, **keywords)
    assert metric.device.type == "meta"
    assert get_state_devices(metric) == {"meta"}


@pytest.mark.parametrize("name", NON_BLOCKING_METRICS)
@for_each_input_format
def test_every_input_format_gives_the_expected_result(name, input_format, device):
    metric = make_metric(name)
    for preds, target, keywords in iter_epoch_batches(name, input_format, device):
        metric.update(preds, target, **keywords)
    assert_same(metric.compute(), make_epoch(name).compute_expected())


@pytest.mark.parametrize("name", NAMES)
def test_to_moves_matched_and_buffered_batches(name):
    metric = update_metric(make_metric(name), name, EARLY)
    metric.compute()
    update_metric(metric, name, LATE).to("meta")
    assert get_state_devices(metric) == {"meta"}
    metric.reset()
    assert get_state_devices(metric) == {"meta"}


@pytest.mark.parametrize("name", ["boxes", "ocr"])
def test_a_model_built_on_meta_starts_from_zero(name, device):
    with torch.device("meta"):
        model = torch.nn.ModuleList([make_metric(name)])
    metric = model.to_empty(device=device)[0]
    assert_same(
        update_metric(metric, name, ALL, device).compute(), make_epoch(name).compute_expected()
    )


@pytest.mark.parametrize("name", ["boxes", "ocr"])
def test_moved_metric_stays_on_its_device_for_cpu_input(name):
    assert get_state_devices(update_metric(make_metric(name).to("meta"), name, EARLY, "cpu")) == {
        "meta"
    }


@pytest.mark.parametrize(
    ("backends", "metric_device", "bound_device", "expected"),
    [
        ("cpu:gloo,cuda:gloo", "cuda:1", "cuda:1", "cpu"),
        ("cpu:gloo,cuda:nccl", "cuda:1", "cuda:1", "cpu"),
        ("cuda:nccl", "cuda:1", None, "cuda:1"),
        ("cuda:nccl", "cpu", "cuda:2", "cuda:2"),
        ("cuda:nccl", "cpu", None, "cuda:3"),
    ],
)
def test_gather_device_is_the_cpu_or_the_local_gpu(
    backends, metric_device, bound_device, expected, monkeypatch
):
    group = types.SimpleNamespace(bound_device_id=bound_device and torch.device(bound_device))
    monkeypatch.setattr(torch.distributed, "group", types.SimpleNamespace(WORLD=group))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda _: backends)
    for process_group in (None, group):
        assert select_gather_device(torch.device(metric_device), process_group) == torch.device(
            expected
        )


def get_storage(tensor):
    return vars(tensor).get("inner", tensor).untyped_storage()  # the mock device wraps its data


class PeakMemory(TorchDispatchMode):
    """Records the peak total size in bytes of the tensors that operations allocate."""

    def __init__(self, inputs):
        super().__init__()
        self.input_storages = weakref.WeakSet(map(get_storage, list_leaves(inputs)))
        self.allocated, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        storages = [get_storage(x) for x in list_leaves(result) if isinstance(x, torch.Tensor)]
        if new := [storage for storage in storages if storage not in self.input_storages]:
            self.allocated.update(new)
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.allocated))
        return result


@pytest.mark.parametrize(("input_format", "dtype"), [("list", torch.bool), ("padded", torch.uint8)])
@torch.inference_mode()  # under `PeakMemory`, torch 2.4 cannot view other tensors as another type
def test_masks_need_little_working_memory(input_format, dtype, device):
    masks = torch.zeros(1, 100, 1024, 1024, dtype=dtype, device=device)
    for index in range(100):
        masks[0, index, 8 * index : 8 * index + 200] = 1
    # Eight views of the same image; an accidental copy would allocate the full 800 MB.
    labels = (torch.arange(100, device=device) % 50).expand(8, -1)
    inputs = {"masks": masks.expand(8, -1, -1, -1), "labels": labels, "scores": labels / 10}
    if input_format == "list":
        inputs = [{key: column[index] for key, column in inputs.items()} for index in range(8)]
    metric = MeanAveragePrecision(iou_type="segm")
    with PeakMemory(inputs) as memory:
        metric.update(inputs, inputs)
    packed_mask_bytes = (
        0 if device == "cpu" else 2 * 800 * 2**20 // 8
    )  # an accelerator packs preds and targets
    assert 2**20 < memory.peak < 256e6 + packed_mask_bytes
    assert sum(tensor.nbytes for tensor in list_leaves(metric.metric_state)) < 64 * 800
    assert metric.compute()["map"] == 1


def measure_resident_memory_growth(update_count, image_count, pred_count, target_count, mask_size):
    """Return the growth in bytes of peak resident memory, for full square masks of one class."""
    masks = torch.ones(pred_count, mask_size, mask_size, dtype=torch.bool)
    image = {"masks": masks, "labels": torch.zeros(pred_count, dtype=torch.int64)}
    preds = [image | {"scores": torch.ones(pred_count)}] * image_count
    target = [{key: column[:target_count] for key, column in image.items()}] * image_count
    metric, before = MeanAveragePrecision(iou_type="segm"), read_memory_usage("VmRSS")
    for _ in range(update_count):
        metric.update(preds, target)
    return read_memory_usage("VmHWM") - before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("workload", "max_bytes"),
    [((1, 8, 100, 20, 1024), 256e6), ((130, 2, 10, 2, 1023), 160e6)],
    ids=["many pairs", "many updates"],
)
def test_masks_do_not_fragment_the_heap(workload, max_bytes):
    assert run_in_new_process(measure_resident_memory_growth, *workload) < max_bytes


@contextlib.contextmanager
def forbid_host_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@pytest.mark.parametrize("name", NON_BLOCKING_METRICS)
@for_each_input_format
def test_update_does_not_synchronize_with_cuda(name, input_format):
    metric, batches = (
        make_metric(name).to("cuda"),
        list(iter_epoch_batches(name, input_format, "cuda")),
    )
    with forbid_host_sync():
        for preds, target, keywords in batches:
            metric.update(preds, target, **keywords)
    assert_same(metric.compute(), make_epoch(name).compute_expected())


@pytest.mark.cuda
@pytest.mark.parametrize("name", NAMES)
def test_metric_moves_to_cuda_with_its_input_and_back_to_cpu(name):
    metric = update_metric(
        update_metric(make_metric(name), name, range(8)), name, range(8, 16), "cuda"
    )
    assert {value.device.type for value in list_leaves(metric.compute())} == {"cuda"}
    assert_same(
        update_metric(metric.cpu(), name, LATE).compute(), make_epoch(name).compute_expected()
    )


@pytest.mark.parametrize("name", ["boxes", "masks"])
def test_compute_on_cpu_keeps_the_state_on_the_cpu(name, device):
    metric = update_metric(make_metric(name, compute_on_cpu=True), name, EARLY, device)
    assert get_state_devices(metric) == {"cpu"}
    run_forward(metric, name, LATE, device)
    assert get_state_devices(metric) == {"cpu"}
    assert_same(metric.compute(), make_epoch(name).compute_expected(ALL))


@pytest.mark.parametrize("name", ["boxes", "ocr", "cer"])
def test_compute_on_cpu_gives_results_on_the_metrics_device(name):
    metric = update_metric(make_metric(name, compute_on_cpu=True).to("meta"), name, EARLY)
    results = run_forward(metric, name, LATE), metric.compute()
    assert get_state_devices(metric) == {"cpu"}
    assert {value.device.type for value in list_leaves(results)} == {"meta"}
