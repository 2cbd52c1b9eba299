"""A common interface to the array libraries and their metric classes."""

import importlib
import os
import platform

import numpy as np

from tests.accelerator.cases import MAP, Case
from tests.benchmarks.transfer import map_arrays


class Library:
    """NumPy on the host. Subclasses adapt the other libraries."""

    name = "NumPy"
    metric_module = "arraymetrics.numpy"
    input_formats = ("lists",)
    tolerance = 1e-12

    def __init__(self, device: str):
        self.device_name = platform.processor() or platform.machine()

    def upload_array(self, array: np.ndarray):
        return array

    def to_device(self, tree):
        return map_arrays(self.upload_array, tree)

    def is_on_device(self, array) -> bool:
        return isinstance(array, np.ndarray | np.generic)

    def synchronize_device(self, metric) -> None:
        """Block until the device has finished all queued work of `metric`."""

    def create_metric(self, case: Case, host_batches: list[tuple], **extra_settings):
        """Create an object with `reset`, `update`, `compute` and `report` methods.

        JAX infers static sizes from `host_batches`; the other libraries ignore them.
        """
        metric_class = getattr(importlib.import_module(self.metric_module), case.metric)
        return metric_class(**case.settings, **extra_settings)


class CuPyLibrary(Library):
    name = "CuPy"

    def __init__(self, device: str):
        if device != "cuda":
            raise ValueError(f"CuPy needs device='cuda', got {device!r}")
        self.cupy = importlib.import_module("cupy")
        self.device_name = self.cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        self.version = self.cupy.__version__

    def upload_array(self, array):
        return self.cupy.asarray(array)

    def is_on_device(self, array):
        return isinstance(array, self.cupy.ndarray)

    def synchronize_device(self, metric):
        self.cupy.cuda.Device().synchronize()


class TorchLibrary(Library):
    name = "torch"
    metric_module = "arraymetrics.torch"
    input_formats = ("lists", "padded")
    tolerance = 1e-6  # the classes round results to float32, as torchmetrics does

    def __init__(self, device: str):
        self.torch, self.device = importlib.import_module("torch"), device
        importlib.import_module(self.metric_module)
        self.torch.empty(1, device=device)  # raises if the device is missing
        self.device_name = self.torch.cuda.get_device_name() if device == "cuda" else device
        self.version = self.torch.__version__

    def upload_array(self, array):
        return self.torch.from_numpy(array).to(self.device)

    def is_on_device(self, array):
        return array.device.type == self.device

    def synchronize_device(self, metric):
        getattr(self.torch, self.device).synchronize()

    def create_metric(self, case, host_batches):
        metric = super().create_metric(case, host_batches).to(self.device)
        metric.warn_on_many_detections = False
        return metric


class StatefulJaxMetric:
    """Holds the state of a JAX metric, and donates it to a jitted `update`."""

    def __init__(self, metric):
        import jax

        self.metric = metric
        self.jitted_update = jax.jit(metric.update, donate_argnums=0)
        self.state = metric.init()
        self.result = None

    def reset(self):
        self.state = self.metric.init()

    def update(self, preds, target):
        self.state = self.jitted_update(self.state, preds, target)

    def compute(self):
        self.result = self.metric.compute(self.state)
        return self.result

    def report(self):
        return self.metric.report(self.state)


def infer_static_sizes(case: Case, padded_batches: list[tuple]) -> dict[str, int]:
    """Return the `num_classes` and `capacity` that JAX's mAP needs for `padded_batches`."""
    if case.metric != MAP:
        return {}
    pred_labels = np.array([preds["labels"] for preds, _ in padded_batches])
    target_labels = np.array([target["labels"] for _, target in padded_batches])
    return {
        "num_classes": 1 + int(max(pred_labels.max(), target_labels.max())),
        "capacity": max(pred_labels.size, target_labels.size),
    }


class JaxLibrary(Library):
    name = "JAX"
    metric_module = "arraymetrics.jax"
    input_formats = ("padded",)
    tolerance = 1e-6

    def __init__(self, device: str):
        # By default JAX preallocates most of the GPU's memory, which torch and CuPy also need.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self.jax = importlib.import_module("jax")
        self.device = self.jax.devices(device)[0]
        self.jax.config.update("jax_default_device", self.device)
        self.device_name, self.version = self.device.device_kind, self.jax.__version__

    def upload_array(self, array):
        return self.jax.numpy.asarray(array)

    def is_on_device(self, array):
        return array.devices() == {self.device}

    def synchronize_device(self, metric):
        self.jax.block_until_ready([metric.state, metric.result])

    def create_metric(self, case, host_batches):
        sizes = infer_static_sizes(case, host_batches)
        return StatefulJaxMetric(super().create_metric(case, host_batches, **sizes))


HOST = Library("cpu")
LIBRARIES = {"jax": JaxLibrary, "torch": TorchLibrary, "cupy": CuPyLibrary}
