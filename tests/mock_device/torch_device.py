"""A torch device that stores its data on the CPU, and rejects what CUDA or MPS would reject."""

import contextlib

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.mock_device import OPERATION_COUNTS

NAME = "privateuseone"
_CPU = torch.device("cpu")
_OPS_WITHOUT_KERNEL = {
    *("empty", "empty_like", "new_empty", "empty_strided", "detach", "lift_fresh"),
    *("_unsafe_view", "alias", "_local_scalar_dense"),
}
# These return a value to the host, or have a data-dependent output shape.
_SYNCHRONIZING_OPS = {
    *("_local_scalar_dense", "equal", "allclose"),
    *("nonzero", "unique_consecutive", "_unique2", "masked_select", "bincount"),
}


@contextlib.contextmanager
def install_device(device_type):
    """Install the device. `device_type` is "cuda", or "mps" for MPS as in older torch releases."""
    _setup_privateuseone_for_python_backend()
    # Wrapper subclasses do not work in inference mode.
    torch.inference_mode = lambda *args, **kwargs: torch.no_grad()
    MockTensor.is_mps = device_type == "mps"
    with _HostDataMode(), _FactoryMode():
        yield


class MockTensor(torch.Tensor):
    """A tensor that reports the mock device and wraps `cpu_tensor`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, cpu_tensor):
        if cls.is_mps and cpu_tensor.dtype == torch.float64:
            raise TypeError("MPS does not support float64")
        self = cls._make_wrapper_subclass(
            cls,
            cpu_tensor.shape,
            dtype=cpu_tensor.dtype,
            device=f"{NAME}:0",
            strides=cpu_tensor.stride(),
            storage_offset=cpu_tensor.storage_offset(),
        )
        self.cpu_tensor = cpu_tensor
        return self

    def __repr__(self):
        return f"MockTensor({self.cpu_tensor})"

    def data_ptr(self):
        return self.cpu_tensor.data_ptr()

    def numpy(self, **kwargs):
        raise TypeError("NumPy cannot view a tensor on a device")

    def tolist(self):
        OPERATION_COUNTS["host_syncs"] += 1
        return self.cpu_tensor.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _dispatch_op(op, args, kwargs or {})


def _is_mock_device(device):
    return device is not None and torch.device(device).type == NAME


def _list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _unwrap_tensor(leaf):
    return leaf.cpu_tensor if isinstance(leaf, MockTensor) else leaf


def _dispatch_op(op, args, kwargs):
    """Validate and count `op` as the device would, and run it on the wrapped CPU tensors."""
    op_name, requested_device = op.overloadpacket.__name__, kwargs.get("device")
    inputs = _list_tensors((args, kwargs))
    # An in-place operation must return the wrapper that it received.
    wrapper_by_id = {id(x.cpu_tensor): x for x in inputs if isinstance(x, MockTensor)}
    is_output_on_device = (
        bool(wrapper_by_id) if requested_device is None else _is_mock_device(requested_device)
    )
    if not wrapper_by_id and not is_output_on_device:
        return op(*args, **kwargs)

    if op_name == "_to_copy":
        _record_copy(args[0], is_output_on_device, non_blocking=kwargs.get("non_blocking"))
    elif op_name == "copy_":
        is_output_on_device = isinstance(args[0], MockTensor)
        _record_copy(args[1], is_output_on_device, non_blocking=any(args[2:]))
    else:
        _validate_inputs(op, args, inputs)
    OPERATION_COUNTS["host_syncs"] += _is_synchronizing(op_name, inputs, kwargs)

    args, kwargs = tree_map(_unwrap_tensor, (args, kwargs))
    if MockTensor.is_mps:
        args = _apply_mps_limitations(op_name, args)
    if op_name == "div" and not kwargs and not torch.is_tensor(args[1]):
        # CUDA divides by a Python scalar by multiplying with its reciprocal.
        op, args = torch.ops.aten.mul.Tensor, (args[0], 1 / args[1])
    result = op(*args, **(kwargs if requested_device is None else kwargs | {"device": _CPU}))
    has_elements = any(tensor.numel() for tensor in (*inputs, *_list_tensors(result)))
    if has_elements and not op.is_view and op_name not in _OPS_WITHOUT_KERNEL:
        OPERATION_COUNTS["launches"] += 1

    def wrap_output(leaf):
        if not (is_output_on_device and isinstance(leaf, torch.Tensor)):
            return leaf
        return wrapper_by_id[id(leaf)] if id(leaf) in wrapper_by_id else MockTensor(leaf)

    return tree_map(wrap_output, result)


def _validate_inputs(op, args, inputs):
    """Reject mixed devices, and a `cumsum` that would be very slow on CUDA."""
    op_name = op.overloadpacket.__name__
    # Indices and 0-dimensional tensors may be on the CPU.
    operands = inputs[:1] if op_name == "index" else inputs
    if any(tensor.ndim and tensor.is_cpu for tensor in operands):
        raise RuntimeError(f"Expected all tensors to be on the same device in {op}")
    if op_name == "cumsum":
        tensor, dim = args[:2]
        if dim % tensor.ndim < tensor.ndim - 1:
            length = tensor.shape[dim]
            assert length < 2**12 or length == tensor.numel(), (
                f"cumsum along dim={dim} of length {length} uses one CUDA thread per column"
            )


def _is_synchronizing(op_name, inputs, kwargs):
    if op_name == "index":
        return any(index.dtype == torch.bool for index in inputs[1:])
    if op_name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return op_name in _SYNCHRONIZING_OPS


def _record_copy(source, is_to_device, non_blocking):
    """Count a copy between host and device as a synchronization, unless it is an async upload."""
    if not source.numel() or isinstance(source, MockTensor) == is_to_device:
        return
    if is_to_device and non_blocking:
        assert not MockTensor.is_mps, "with non_blocking=True, MPS may read a freed source"
    else:
        OPERATION_COUNTS["host_syncs"] += 1


def _apply_mps_limitations(op_name, args):
    """Reject what older MPS does not implement, and truncate int64 where it does."""
    if op_name == "cummax" or (op_name == "scatter_reduce_" and args[0].dtype == torch.int64):
        raise NotImplementedError(f"{op_name} is not implemented for MPS")
    if op_name == "scatter_add_" and args[0].dtype == torch.int64:
        return *args[:3], args[3].int().long()
    return args


class _FactoryMode(TorchDispatchMode):
    """Intercepts operations without a tensor argument, such as `torch.zeros(device=...)`."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _dispatch_op(op, args, kwargs or {})


class _HostDataMode(TorchFunctionMode):
    """Intercepts calls that upload Python data, which need an allocator on a real device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, first_arg = kwargs or {}, args[0] if args else None
        is_on_device = isinstance(first_arg, MockTensor)
        if function is torch.Tensor.new_tensor and is_on_device:
            return torch.tensor(args[1], dtype=first_arg.dtype).to(first_arg.device)
        is_constructor = function in (torch.tensor, torch.asarray, torch.as_tensor)
        if is_constructor and _is_mock_device(kwargs.get("device")):
            source_device = first_arg.device if is_on_device else _CPU
            return function(*args, **kwargs | {"device": source_device}).to(kwargs["device"])
        if function is torch.Tensor.__setitem__ and is_on_device and not torch.is_tensor(args[2]):
            first_arg[args[1]].fill_(args[2])
            return None
        return function(*args, **kwargs)
