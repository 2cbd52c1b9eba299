"""Adapters that run per-image NumPy input through the function or a metric class.

JAX compiles for seconds for each new setting or shape, so its class gets input padded to shared
shapes, and tests skip the JAX function by default. The marks below select other interfaces.
"""

import numpy as np
import pytest

import arraymetrics as am
from tests.backends import to_numpy
from tests.detection import oracle
from tests.detection.factories import CLASS_COUNT, pad_dataset

_NATIVE = ("numpy function", "torch function", "torch class")
_EAGER = (*_NATIVE, "strict function", "strict32 function")
_JAX_CLASS = ("jax class", "jax64 class")
DEFAULT_INTERFACES = _EAGER + _JAX_CLASS
_ALL = (*DEFAULT_INTERFACES, "jax function", "jax64 function")


def select_interfaces(*names):
    """Return a mark that runs a test only on the interfaces `names`."""
    if not names or not set(names) <= set(_ALL):
        raise ValueError(f"`names` must be a non-empty subset of {_ALL}, got {names}.")
    return pytest.mark.interfaces(*names)


eager_interfaces = select_interfaces(*_EAGER)
native_interfaces = select_interfaces(*_NATIVE)
all_interfaces = select_interfaces(*_ALL)
one_jax_mode = select_interfaces(*_EAGER, "jax class")
main_interfaces = select_interfaces(*_NATIVE, "jax class")
class_interfaces = select_interfaces("torch class", *_JAX_CLASS)
strict_warnings = pytest.mark.filterwarnings(
    "error::UserWarning", "error::RuntimeWarning", "ignore:Encountered more than"
)

ALL_OUTPUTS = {"class_metrics": True, "extended_summary": True}
PER_IMAGE = ("valid", "image_ids", "image_sizes")


class Function:
    """Adapter for `mean_average_precision`, and base class of the other adapters."""

    batch_size = None
    is_class = False

    def __init__(self, backend):
        self.backend = backend
        self.is_jax = backend.family == "jax"

    def start(self, **settings):
        """Begin a new evaluation with `settings`."""
        self.settings = settings

    def update(self, preds, target, **per_image):
        """Pass backend arrays on unconverted. The function evaluates only the last batch."""
        self.result = am.mean_average_precision(preds, target, **per_image, **self.settings)

    def compute(self):
        return self.result

    def update_in_batches(self, preds, target, *, input_format=None, widths=None, **per_image):
        """Update in batches from NumPy input; `input_format` is "list", "padded" or None."""
        size = self.batch_size or max(len(preds), 1)
        for start in range(0, max(len(preds), 1), size):
            rows = slice(start, start + size)
            extras = {key: np.asarray(values)[rows] for key, values in per_image.items()}
            batch = preds[rows], target[rows], extras
            if (input_format or ("padded" if self.is_jax else "list")) == "padded":
                batch = self._pad_batch(*batch, widths)
            batch_preds, batch_target, extras = self.backend.convert(batch)
            self.update(batch_preds, batch_target, **extras)

    def _pad_batch(self, preds, target, extras, widths):
        return *pad_dataset(preds, target, widths), extras

    def __call__(self, preds, target, **keywords):
        """Evaluate and return NumPy results. `keywords` are settings and batching options."""
        batch_keywords = {
            key: keywords.pop(key)
            for key in (*PER_IMAGE, "input_format", "widths")
            if key in keywords
        }
        self.start(**keywords)
        self.update_in_batches(preds, target, **batch_keywords)
        return to_numpy(self.compute())

    def check_against_pycocotools(
        self, preds, target, *, input_format=None, widths=None, **settings
    ):
        """Assert that every result equals pycocotools', with and without the optional outputs."""
        # The round trip gives pycocotools the input as the backend rounds it.
        preds, target = to_numpy(self.backend.convert((preds, target)))
        full_result = self(
            preds, target, input_format=input_format, widths=widths, **ALL_OUTPUTS, **settings
        )
        self.assert_matches(full_result, preds, target, **ALL_OUTPUTS, **settings)
        if self.backend.name in ("numpy", "torch"):
            default_result = self(
                preds, target, input_format=input_format, widths=widths, **settings
            )
            summary_keys = [
                key for key in default_result if not key.endswith(("_per_class", "classes"))
            ]
            self.assert_equal(default_result, {key: full_result[key] for key in summary_keys})

    def assert_matches(self, actual, preds, target, **settings):
        """Assert that `actual` has the keys and values that pycocotools computes for the input."""
        expected = oracle.evaluate(preds, target, **self._add_num_classes(settings))
        assert {key for key in actual if not key.endswith("ious")} == set(expected)
        self.assert_equal(actual, expected)

    def _add_num_classes(self, settings):
        return settings

    def assert_equal(self, actual, expected):
        """Assert that `actual` has each entry of `expected`, within the backend's tolerance."""
        for key, value in expected.items():
            if not key.endswith("ious"):
                self._assert_close(actual[key], np.asarray(value), key)

    def _assert_close(self, actual, expected, key, min_tolerance=0):
        assert actual.shape == expected.shape, key
        tolerance = max(self.backend.tolerance, min_tolerance)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=key)


class TorchClass(Function):
    """Adapter for `arraymetrics.torch.MeanAveragePrecision`."""

    batch_size = 3
    is_class = True

    def start(self, **settings):
        from arraymetrics.torch import MeanAveragePrecision

        self.metric = MeanAveragePrecision(**settings).to(self.backend.device)
        self.metric.warn_on_many_detections = False

    def update(self, preds, target, **per_image):
        self.metric.update(preds, target, **per_image)

    def compute(self):
        return self.metric.compute()

    def _assert_close(self, actual, expected, key):
        # Like torchmetrics, it squeezes single elements and rounds its summary to float32.
        expected = expected.reshape(()) if expected.size == 1 else expected
        is_summary = not key.endswith(("precision", "recall", "scores"))
        super()._assert_close(actual, expected, key, 2**-24 * is_summary)


class JaxClass(Function):
    """Adapter for `arraymetrics.jax.MeanAveragePrecision`."""

    batch_size = 8
    is_class = True

    def start(self, **settings):
        from arraymetrics.jax import MeanAveragePrecision

        self.metric = MeanAveragePrecision(
            **{"capacity": 4096, **ALL_OUTPUTS, **self._add_num_classes(settings)}
        )
        self.state = self.metric.init()

    def update(self, preds, target, **per_image):
        self.state = self.metric.update(self.state, preds, target, **per_image)

    def compute(self):
        return self.metric.compute(self.state)

    def _add_num_classes(self, settings):
        return {"num_classes": CLASS_COUNT, **settings}

    def _pad_batch(self, preds, target, extras, widths):
        # Copies of the first image fill the batch; `valid` must mask them out.
        rows = [index if index < len(preds) else 0 for index in range(self.batch_size)]
        extras = {
            key: values[rows]
            for key, values in {"valid": np.ones(len(preds), bool), **extras}.items()
        }
        extras["valid"] = (extras["valid"] != 0) & (np.arange(self.batch_size) < len(preds))
        return *pad_dataset(
            [preds[index] for index in rows], [target[index] for index in rows], widths
        ), extras


INTERFACES = {"function": Function, "torch": TorchClass, "jax": JaxClass}
