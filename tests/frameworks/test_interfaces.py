"""Every interface declares the same settings, and the examples in its docstrings run."""

import dataclasses
import doctest
import importlib
import inspect
import pkgutil

import pytest

import arraymetrics as am
import arraymetrics.jax
import arraymetrics.numpy
import arraymetrics.torch
from arraymetrics._metrics.average_precision.options import DetectionOptions

PACKAGES = (am.numpy, am.torch, am.jax)
TEXT_CLASSES = ("OCRAccuracy", "CharErrorRate", "WordErrorRate", "NormalizedEditDistance")
TEXT_INTERFACES = [
    *(am.ocr_accuracy, am.char_error_rate, am.word_error_rate, am.normalized_edit_distance),
    *(getattr(package, name) for package in PACKAGES for name in TEXT_CLASSES),
]
DETECTION_INTERFACES = [
    *(am.mean_average_precision, am.detection_report, am.torch.functional.mean_average_precision),
    *(package.MeanAveragePrecision for package in PACKAGES),
]
MODULES = [module.name for module in pkgutil.walk_packages(am.__path__, "arraymetrics.")]


def format_qualified_name(callable_):
    return f"{callable_.__module__}.{callable_.__name__}"


@pytest.mark.parametrize(
    "interface", TEXT_INTERFACES + DETECTION_INTERFACES, ids=format_qualified_name
)
def test_each_setting_is_a_typed_keyword_with_the_same_default(interface):
    settings = dataclasses.fields(
        am.TextSettings if interface in TEXT_INTERFACES else DetectionOptions
    )
    function = interface.__init__ if inspect.isclass(interface) else interface
    parameters = inspect.signature(function).parameters
    for setting in settings:
        if setting.name != "num_classes":  # JAX requires it, and torch does not use it
            assert parameters[setting.name].default == setting.default
            assert parameters[setting.name].annotation == setting.type
    assert ">>>" in interface.__doc__


def test_the_examples_in_docstrings_run():
    modules = (importlib.import_module(name) for name in MODULES if "__main__" not in name)
    results = [doctest.testmod(module) for module in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 100
