"""Build a report through the function or through the metric class of a backend."""

import pytest

from arraymetrics.report import detection_report
from tests.detection.interfaces import INTERFACES


def build_report_from_class(backend, preds, target, class_names=None, report_type=None, **settings):
    per_image = {key: settings.pop(key) for key in ("image_ids",) if key in settings}
    interface = INTERFACES[backend.family](backend)
    interface.start(**settings)
    interface.update_in_batches(preds, target, **per_image)
    state = [interface.state] if backend.family == "jax" else []
    return interface.metric.report(*state, class_names=class_names, iou_type=report_type)


def build_report_from_function(backend, preds, target, **settings):
    if "image_ids" in settings:
        settings["image_ids"] = backend.array(settings["image_ids"])
    return detection_report(*backend.convert((preds, target)), **settings)


@pytest.fixture
def report_factory(backend):
    """A function that builds a report, through the metric class if the backend has one."""
    build = build_report_from_function if backend.family == "numpy" else build_report_from_class
    return lambda *case, **settings: build(backend, *case, **settings)
