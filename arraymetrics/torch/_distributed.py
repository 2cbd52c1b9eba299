"""Process group queries, and packing of a state into one byte tensor for a single gather."""

import json
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from arraymetrics._array.pytree import list_leaves

_ALIGNMENT_BYTES = 8  # bytes can be viewed as a dtype only at a multiple of its size


def encode_text(text: str) -> Tensor:
    """Return `text` in UTF-8 as a uint8 tensor `[bytes]` on the CPU."""
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8).clone()


def decode_text(tensor: Tensor) -> str:
    """Invert `encode_text`."""
    return bytes(tensor.tolist()).decode()


def is_distributed() -> bool:
    """Return whether the default process group is initialized."""
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def get_rank_and_world_size(group: Any = None) -> tuple[int, int]:
    """Return this process's rank in `group` and the number of ranks, or (0, 1) without a group."""
    if not is_distributed():
        return 0, 1
    return torch.distributed.get_rank(group), torch.distributed.get_world_size(group)


def select_gather_device(metric_device: torch.device, group: Any) -> torch.device:
    """Select the device on which this rank gathers: the CPU if `group` supports it.

    All ranks must select the same device type, so `metric_device` alone cannot decide: the metric
    of a rank that has had no batch is still on the CPU.
    """
    if not is_distributed():
        return metric_device
    backends = torch.distributed.get_backend_config(group).split(",")  # as in "cpu:gloo,cuda:nccl"
    supported_types = [backend.partition(":")[0] for backend in backends]
    device_type = "cpu" if "cpu" in supported_types else supported_types[0]
    if metric_device.type == device_type:
        return metric_device
    if device_type == "cpu":
        return torch.device(device_type)
    # Without a device index, all ranks of one machine could select its first GPU.
    bound_device = getattr(group or torch.distributed.group.WORLD, "bound_device_id", None)
    return bound_device or torch.device(device_type, getattr(torch, device_type).current_device())


def pack_tensors(tensors: Mapping[str, Tensor], device: torch.device) -> Tensor:
    """Serialize contiguous `tensors` into one uint8 tensor `[bytes]` on `device`.

    The result holds the header's length as int64, a JSON header with each tensor's name, dtype and
    shape, and then the bytes of each tensor. Every part is padded to `_ALIGNMENT_BYTES`.
    """
    metadata = {name: (str(tensor.dtype), tensor.shape) for name, tensor in tensors.items()}
    header = encode_text(json.dumps(metadata))
    padding = torch.zeros(_ALIGNMENT_BYTES, dtype=torch.uint8, device=device)
    parts = []
    for tensor in (torch.tensor(len(header)), header, *tensors.values()):
        if tensor.numel():
            raw_bytes = tensor.to(device).view(-1).view(torch.uint8)
            parts += [raw_bytes, padding[: -len(raw_bytes) % _ALIGNMENT_BYTES]]
    return torch.cat(parts)


def pack_leaves(tree: Any, device: torch.device) -> Tensor:
    """Apply `pack_tensors` to the leaves of a pytree, which are named by their index."""
    return pack_tensors({str(index): leaf for index, leaf in enumerate(list_leaves(tree))}, device)


def unpack_tensors(data: Tensor) -> dict[str, Tensor]:
    """Invert `pack_tensors`. The results are views of `data`."""
    offset = 0

    def read_tensor(dtype: torch.dtype, shape: list[int]) -> Tensor:
        nonlocal offset
        start, byte_count = offset, math.prod(shape) * dtype.itemsize
        offset += byte_count + -byte_count % _ALIGNMENT_BYTES
        return data[start : start + byte_count].view(dtype).reshape(shape)

    header_length = int(read_tensor(torch.int64, []))
    metadata = json.loads(decode_text(read_tensor(torch.uint8, [header_length])))
    return {
        name: read_tensor(getattr(torch, dtype.removeprefix("torch.")), shape)
        for name, (dtype, shape) in metadata.items()
    }
