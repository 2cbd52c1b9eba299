"""CPU tensors are processed as NumPy views, or by torch operations if they cannot be viewed."""

import dataclasses
import unittest.mock

import numpy as np
import pytest
import torch

import arraymetrics as am
from arraymetrics._array import numpy_views
from arraymetrics._array.pytree import list_leaves, map_leaves
from arraymetrics._array.tuning import TUNINGS
from arraymetrics.torch import MeanAveragePrecision
from tests.backends import Backend, to_numpy
from tests.benchmarks import workloads

pytestmark = pytest.mark.no_mock_device


class TensorSubclass(torch.Tensor):
    pass


class WrapperTensor(torch.Tensor):
    """A tensor subclass without storage, like distributed and quantized tensors."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        self = cls._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.wrapped = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return op(*map_leaves(lambda x: getattr(x, "wrapped", x), args), **kwargs or {})


def capture_arguments(*tensors):
    """Return the arguments that a function under `use_numpy_views` receives, and its result."""
    received = []
    result = numpy_views.use_numpy_views(lambda _, *arrays: received.extend(arrays) or arrays)(
        None, *tensors
    )
    return received, result


def test_views_copy_nothing_and_the_input_stays_resizable():
    tensor = torch.arange(6).reshape(2, 3).clone()
    (received,), _ = capture_arguments(tensor)
    assert received.ctypes.data == tensor.data_ptr()
    output = received + 1  # NumPy 2.1 makes the view itself read-only, which torch does not support
    assert (
        numpy_views.use_numpy_views(lambda *_: output)(None, tensor).data_ptr()
        == output.ctypes.data
    )
    assert tensor.resize_(100).shape == (100,)


@pytest.mark.parametrize(
    "tensor",
    [
        torch.ones(2, dtype=torch.bfloat16),
        torch.ones(2, requires_grad=True),
        torch.ones(2, device="meta"),
        torch.ones(2, dtype=torch.complex64).conj().imag,
        torch.ones(1, 1, 4096),
    ],
    ids=["bfloat16", "gradient", "meta", "negated", "wide"],
)
def test_one_unviewable_tensor_disables_views_for_all(tensor):
    received, _ = capture_arguments(torch.ones(2), tensor)
    assert all(isinstance(array, torch.Tensor) for array in received)


def test_a_buffer_that_is_split_among_threads_keeps_its_order(tuning, monkeypatch):
    monkeypatch.setattr("arraymetrics._array.loops.count_usable_cores", lambda: 2)
    tuning(block_rows=200)
    preds, targets = workloads.quantize_scores(
        *workloads.make_box_dataset(workloads.DATASET_SPECS["tiny"])
    )
    sizes = dataclasses.replace(TUNINGS["torch"], block_rows=800)
    with unittest.mock.patch.dict(TUNINGS, torch=sizes):
        metric = MeanAveragePrecision()
        for pred, target in Backend("torch").convert([*zip(preds, targets, strict=True)]):
            metric.update([pred], [target])
        result = metric.compute()
    for key, value in am.mean_average_precision(preds, targets).items():
        np.testing.assert_allclose(to_numpy(result[key]), value, rtol=0, atol=1e-7, err_msg=key)


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
@pytest.mark.parametrize("code_path", ["views", "subclass", "wrapper", "native torch"])
def test_every_code_path_gives_the_numpy_result(iou_type, code_path, monkeypatch):
    workload = workloads.get_dataset_spec("tiny", smoke=True)
    inputs = (
        workloads.make_mask_dataset(2, 48, 64)
        if iou_type == "segm"
        else workloads.make_box_dataset(workload)
    )
    expected = am.mean_average_precision(*inputs, iou_type=iou_type)
    inputs = Backend("torch").convert(inputs)
    if code_path == "subclass":
        inputs = map_leaves(lambda tensor: tensor.as_subclass(TensorSubclass), inputs)
    elif code_path == "wrapper":
        inputs = map_leaves(WrapperTensor, inputs)
    elif code_path == "native torch":
        monkeypatch.setattr(numpy_views, "_try_view_tree", lambda tree: None)
    metric = MeanAveragePrecision(iou_type=iou_type)
    metric.update(*inputs)
    for result in (am.mean_average_precision(*inputs, iou_type=iou_type), metric.compute()):
        assert all(isinstance(value, torch.Tensor) for value in list_leaves(result))
        for key, value in expected.items():
            np.testing.assert_allclose(to_numpy(result[key]), value, rtol=0, atol=1e-7, err_msg=key)
