"""Results do not depend on how an accelerator's arithmetic or arrays differ from a CPU's."""

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics._array.backend import divide, mean
from tests.accelerator.cases import CASES_BY_NAME, METRIC_FUNCTIONS
from tests.backends import to_numpy


@pytest.mark.mock_device
@pytest.mark.backends("jax")
def test_float32_division_is_correctly_rounded(backend):
    """Otherwise equal IoUs, such as 3 / 6 and 41 / 82, do not tie."""
    rng = np.random.default_rng(0)
    operands = np.float32(np.hstack([rng.integers(0, 300, (2, 9_000)), rng.random((2, 9_000))]))
    numerator, denominator = operands
    numerator[:6] = [1, np.inf, 1, np.nan, 0, 3.4028235e38]
    denominator[:6] = [np.inf, 1, 0, 1, 0, 1]
    with np.errstate(all="ignore"):
        expected = numerator / denominator
    divide_both_ways = backend.jit(lambda a, b: (a / b, divide(a, b)))
    uncorrected, actual = divide_both_ways(*backend.convert((numerator, denominator)))
    assert not np.array_equal(uncorrected, expected, equal_nan=True)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.mock_device
@pytest.mark.backends("torch", "jax")
@pytest.mark.parametrize(("count", "dtype"), [(41, np.float32), (49, np.float64)])
def test_mean_of_ones_is_one(backend, count, dtype):
    assert to_numpy(backend.jit(lambda x: mean(x, 0))(backend.array(np.ones(count, dtype)))) == 1


@pytest.mark.mock_device
@pytest.mark.backends("jax")
def test_error_rate_is_one_if_every_character_is_substituted(backend):
    from arraymetrics.jax import CharErrorRate

    metric = CharErrorRate()
    assert metric.compute(metric.update(metric.init(), ["a" * 41], ["b" * 41])) == 1


@pytest.mark.mock_device
@pytest.mark.backends("torch")
@pytest.mark.parametrize("cpu_index", [0, 1])
def test_one_cpu_image_in_a_list_of_device_images(backend, cpu_index):
    import torch

    from arraymetrics.torch import MeanAveragePrecision

    images = [
        {"boxes": np.float32([[0, 0, 9, size]]), "labels": np.array([size])} for size in (1, 2)
    ]
    images = backend.convert([image | {"scores": np.ones(1)} for image in images])
    images[cpu_index] = {key: torch.from_numpy(x) for key, x in to_numpy(images[cpu_index]).items()}
    assert to_numpy(am.mean_average_precision(images, images)["map"]) == 1
    metric = MeanAveragePrecision().to(backend.device)
    metric.update(images, images)
    result = metric.compute()["map"]
    assert result.device.type == backend.device
    assert to_numpy(result) == 1


@pytest.mark.backends("strict")
@pytest.mark.parametrize("case_name", ["integer boxes", "masks", "WER of letters"])
def test_mock_cupy_arrays(backend, monkeypatch, case_name):
    """CuPy takes the portable code paths for accelerators, and is read only through `get`."""
    array_class = type(backend.array(0))
    monkeypatch.setattr("array_api_compat.is_cupy_array", lambda x: isinstance(x, array_class))
    monkeypatch.setattr(array_class, "get", lambda self: self._array, raising=False)
    monkeypatch.delattr(array_class, "__dlpack__")
    case = CASES_BY_NAME[case_name]
    function, inputs = METRIC_FUNCTIONS[case.metric], case.make_data(2)
    actual = to_numpy(function(*backend.convert(inputs), **case.settings))
    expected = function(*inputs, **case.settings)
    for key in expected.keys() - {"ious"} if isinstance(expected, dict) else [()]:
        np.testing.assert_allclose(actual[key], expected[key], rtol=0, atol=backend.tolerance)
