"""The array libraries that one test body runs on."""

import contextlib
from dataclasses import dataclass

import numpy as np
import pytest

from arraymetrics._array.backend import is_array
from arraymetrics._array.pytree import map_leaves
from arraymetrics._array.transfer import to_host

FAMILIES = {
    "numpy": ("numpy", "strict", "strict32"),
    "torch": ("torch",),
    "jax": ("jax", "jax64"),
}
BACKENDS = tuple(name for names in FAMILIES.values() for name in names)
# The dtype kinds for which a backend has no 64-bit type.
_32_BIT_KINDS = {"strict32": "f", "jax": "fiu"}

# With x64, JAX compiles everything again. A marker on a test overrides the one on its module.
without_x64 = pytest.mark.backends(*(name for name in BACKENDS if name != "jax64"))
with_x64 = pytest.mark.backends(*BACKENDS)


@dataclass(frozen=True)
class Backend:
    """An array library and a device.

    `strict` is array-api-strict. `strict32` has no float64, like MPS. `jax` has no 64-bit types,
    and `jax64` has x64 enabled.
    """

    name: str
    device: str = "cpu"
    is_mps: bool = False

    @property
    def family(self):
        return next(family for family, names in FAMILIES.items() if self.name in names)

    @property
    def has_float64(self):
        return self.name not in ("strict32", "jax") and not self.is_mps

    @property
    def tolerance(self):
        return 1e-12 if self.has_float64 else 1e-6

    def activate(self):
        """Return a context manager that applies the global settings of this backend."""
        if self.family != "jax":
            return contextlib.nullcontext()
        import jax

        return jax.enable_x64(self.has_float64)

    def array(self, values, dtype=None):
        """Convert `values` to an array of this backend, in 32 bits if it has no 64-bit type."""
        values = np.array(values, dtype)
        narrowed_kinds = "f" if self.is_mps else _32_BIT_KINDS.get(self.name, "")
        if values.dtype.itemsize == 8 and values.dtype.kind in narrowed_kinds:
            values = values.astype(f"{values.dtype.kind}4")
        if self.name == "numpy":
            values.flags.writeable = False
            return values
        if self.family == "numpy":
            import array_api_strict as strict

            device = None if self.has_float64 else strict.Device("no_float64")
            return strict.asarray(values, device=device)
        if self.family == "torch":
            import torch

            return torch.from_numpy(values).to(self.device)
        import jax

        return jax.numpy.asarray(values)

    def convert(self, tree):
        """Convert each NumPy array in the pytree `tree` to this backend."""
        return map_leaves(lambda x: self.array(x) if isinstance(x, np.ndarray) else x, tree)

    def jit(self, function):
        """Compile `function` on JAX, and return it unchanged on the other backends."""
        if self.family != "jax":
            return function
        import jax

        return jax.jit(function)


def to_numpy(tree):
    """Convert each array in the pytree `tree` to NumPy."""
    return map_leaves(lambda x: to_host(x) if is_array(x) else x, tree)
