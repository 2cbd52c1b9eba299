"""Invalid input raises an error that names the cause, and never gives a plausible result."""

import numpy as np
import pytest

import arraymetrics as am
from tests.backends import to_numpy
from tests.detection import factories
from tests.detection.factories import BOX_A, BOX_B, drop_fields, make_preds, make_targets
from tests.detection.interfaces import (
    class_interfaces,
    eager_interfaces,
    select_interfaces,
    strict_warnings,
)

pytestmark = strict_warnings

# The input name, the overrides for its second image (None removes a key), the error type, and the
# field that the message names.
MALFORMED_IMAGES = {
    "no boxes": ("preds", {"boxes": None}, ValueError, "boxes"),
    "no scores": ("preds", {"scores": None}, ValueError, "scores"),
    "no labels": ("target", {"labels": None}, ValueError, "labels"),
    "five columns": ("preds", {"boxes": np.zeros((2, 5))}, ValueError, "boxes"),
    "flat boxes": ("target", {"boxes": np.zeros(8)}, ValueError, "boxes"),
    "too few scores": ("preds", {"scores": np.zeros(1)}, ValueError, "scores"),
    "too many labels": ("target", {"labels": np.zeros(3, int)}, ValueError, "labels"),
    "column of scores": ("preds", {"scores": np.zeros((2, 2))}, ValueError, "scores"),
    "too few areas": ("target", {"area": np.ones(1)}, ValueError, "area"),
    "too many crowds": ("target", {"iscrowd": np.ones(3, int)}, ValueError, "iscrowd"),
    "boolean labels": ("preds", {"labels": np.ones(2, bool)}, TypeError, "labels"),
    "boolean boxes": ("target", {"boxes": np.ones((2, 4), bool)}, TypeError, "boxes"),
    "string labels": ("target", {"labels": ["cat", "dog"]}, TypeError, "labels"),
    "is_crowd": ("target", {"iscrowd": None, "is_crowd": np.ones(2, int)}, ValueError, "is_crowd"),
    "areas": ("target", {"areas": np.ones(2)}, ValueError, "areas"),
}
INVALID_TARGETS = {
    "NaN box": (make_targets([[0, 0, np.nan, 10]]), "box"),
    "infinite box": (make_targets([[0, 0, np.inf, 10]]), "box"),
    "xywh passed as xyxy": (make_targets([[50, 50, 10, 10]]), "box_format"),
    "negative area": (make_targets([BOX_A], area=-1.0), "area"),
    "NaN area": (make_targets([BOX_A], area=np.nan), "area"),
    "infinite area": (make_targets([BOX_A], area=np.inf), "area"),
    "area of minus infinity": (make_targets([BOX_A], area=-np.inf), "area"),
}
INVALID_SETTINGS = [
    {"box_format": "ltrb"},
    {"iou_type": "mask"},
    {"iou_type": ("bbox", "keypoints")},
    {"average": "weighted"},
    {"iou_thresholds": [50, 75]},
    {"iou_thresholds": [float("nan")]},
    {"iou_thresholds": np.linspace(0, 1, 5000).tolist()},
    {"rec_thresholds": [-0.1]},
    {"max_detection_thresholds": [0, 10]},
    {"max_detection_thresholds": [1.5]},
    {"area_ranges": {"odd": (9, 1)}},
    {"area_ranges": [[0, 1]] * 5},
    {"class_metrics": "yes"},
    {"sigmas": [0.1, 0.0], "iou_type": "keypoints"},
]


def make_valid_inputs():
    return {"preds": [make_preds([BOX_A, BOX_B])] * 2, "target": [make_targets([BOX_A, BOX_B])] * 2}


def assert_update_raises(interface, error, message, *inputs, **per_image):
    """Assert that `update` raises, and that a metric class keeps its previous state."""
    interface.start()
    if interface.is_class:
        interface.update_in_batches([make_preds([BOX_A])], [make_targets([BOX_A, BOX_B])])
    with pytest.raises(error, match=message):
        interface.update(*inputs, **per_image)
    if interface.is_class:
        interface.assert_equal(to_numpy(interface.compute()), {"map": 51 / 101, "mar_100": 0.5})


@pytest.mark.parametrize("name", MALFORMED_IMAGES)
def test_malformed_image_error_names_the_image_and_field(interface, name):
    input_name, overrides, error, field = MALFORMED_IMAGES[name]
    inputs = make_valid_inputs()
    inputs[input_name][1] = {
        key: value
        for key, value in (inputs[input_name][1] | overrides).items()
        if value is not None
    }
    message = rf"(?s)(?=.*{input_name}\[1\])(?=.*{field})"
    assert_update_raises(interface, error, message, *interface.backend.convert(inputs).values())


@pytest.mark.parametrize(
    ("field", "transform"),
    [
        ("boxes", lambda boxes: boxes[..., :3]),
        ("scores", lambda scores: scores[:, 1:]),
        ("scores", lambda scores: scores[:1]),
        ("valid", lambda valid: valid[:, 0]),
    ],
)
def test_malformed_padded_field_error_names_the_field(interface, field, transform):
    preds, target = factories.pad_dataset(**make_valid_inputs())
    preds[field] = transform(preds[field])
    assert_update_raises(interface, ValueError, field, *interface.backend.convert((preds, target)))


def test_preds_and_target_of_unequal_length_raise(interface):
    preds, target = make_valid_inputs().values()
    for inputs in [(preds, target[:1]), factories.pad_dataset(preds, target[:1])]:
        assert_update_raises(interface, ValueError, "target", *interface.backend.convert(inputs))


def test_images_must_be_dicts(interface):
    preds, target = interface.backend.convert(make_valid_inputs()).values()
    assert_update_raises(interface, TypeError, "preds", [image["boxes"] for image in preds], target)
    assert_update_raises(interface, TypeError, "target", preds, None)


@pytest.mark.parametrize(
    ("name", "values", "error"),
    [
        ("valid", [True], ValueError),
        ("image_ids", [1, 2, 3], ValueError),
        ("image_ids", [0.5, 1.5], TypeError),
        ("image_sizes", [480, 640], ValueError),
    ],
)
def test_malformed_keyword_error_names_the_keyword(interface, name, values, error):
    inputs, values = interface.backend.convert(make_valid_inputs()), interface.backend.array(values)
    assert_update_raises(interface, error, name, *inputs.values(), **{name: values})


@select_interfaces("strict function", "torch function", "torch class", "jax function")
def test_mixed_backends_raise(interface):
    preds, target = interface.backend.convert(make_valid_inputs()).values()
    target[1]["boxes"] = to_numpy(target[1]["boxes"])
    assert_update_raises(interface, TypeError, r"(?s)(?=.*target\[1\])(?=.*boxes)", preds, target)


@pytest.mark.parametrize("settings", INVALID_SETTINGS, ids=lambda settings: next(iter(settings)))
def test_invalid_setting_error_names_the_setting(interface, settings):
    with pytest.raises(ValueError, match=next(iter(settings)).replace("_ranges", ".range")):
        interface(*make_valid_inputs().values(), **settings)


def assert_evaluation_raises(interface, message, preds, target, image_ids=None, **settings):
    """Assert that the function raises, or that a metric class raises in `compute`.

    A class accepts the update, because checking values there needs a host synchronization.
    """

    def update_metric():
        interface.update_in_batches(
            preds, target, **({} if image_ids is None else {"image_ids": image_ids})
        )

    interface.start(**settings)
    if interface.is_class:
        update_metric()
    with pytest.raises(ValueError, match=message):
        interface.compute() if interface.is_class else update_metric()


@pytest.mark.parametrize("name", INVALID_TARGETS)
def test_invalid_target_raises_in_compute(interface, name):
    target, message = INVALID_TARGETS[name]
    assert_evaluation_raises(interface, message, [make_preds([BOX_A])], [target])


@select_interfaces(
    "numpy function", "strict32 function", "torch function", "jax class", "jax64 class"
)
@pytest.mark.parametrize("labels", [(4, 0), (0, 4), (0, 2**31 - 1)])
def test_label_beyond_num_classes_raises(interface, labels):
    inputs = [make_preds([BOX_A], labels=labels[0])], [make_targets([BOX_A], labels=labels[1])]
    assert_evaluation_raises(interface, "num_classes", *inputs, num_classes=4)


@select_interfaces("numpy function", "torch function", "torch class", "jax64 class")
@pytest.mark.parametrize("label", [2**32, 2**31])
def test_label_beyond_int32_raises(interface, label):
    assert_evaluation_raises(
        interface, "label", [make_preds([BOX_A], labels=label)], [make_targets([BOX_A])]
    )


@pytest.mark.parametrize(
    "other_target",
    [
        make_targets([BOX_A, BOX_B]),
        make_targets([BOX_A], labels=1),
        make_targets([[0, 0, 50, 50]]),
        make_targets([BOX_B]),
        make_targets(),
    ],
)
def test_one_image_id_with_different_targets_raises(interface, other_target):
    assert_evaluation_raises(
        interface,
        "image_ids",
        [make_preds([BOX_A])] * 2,
        [make_targets([BOX_A]), other_target],
        image_ids=[5, 5],
    )


@class_interfaces
@pytest.mark.parametrize("has_ids_first", [True, False])
def test_image_ids_in_only_some_updates_raise(interface, has_ids_first):
    def evaluate_updates():
        interface.start()
        for has_ids in (has_ids_first, not has_ids_first):
            interface.update_in_batches(
                *make_valid_inputs().values(), **({"image_ids": [0, 1]} if has_ids else {})
            )
        interface.compute()

    with pytest.raises(ValueError, match="image_ids"):
        evaluate_updates()


@select_interfaces("jax class")
@pytest.mark.parametrize("table_name", ["detections", "targets", "images"])
def test_capacity_is_an_exact_row_limit(interface, table_name):
    def make_dataset(count):
        if table_name == "images":
            return [make_preds([BOX_A])] + [make_preds()] * (count - 1), [make_targets([BOX_A])] + [
                make_targets()
            ] * (count - 1)
        pred_count, target_count = (count, 1) if table_name == "detections" else (1, count)
        return [make_preds(factories.make_box_row(pred_count))], [
            make_targets(factories.make_box_row(target_count))
        ]

    assert interface(*make_dataset(10), capacity=10)["map"] > 0
    assert_evaluation_raises(interface, "capacity", *make_dataset(11), capacity=10)


@select_interfaces("jax class")
def test_invalid_input_gives_nan_under_jit(interface):
    compute = None
    for target in (make_targets([[50, 50, 10, 10]]), make_targets([BOX_A], labels=4)):
        interface.start()
        interface.update_in_batches([make_preds([BOX_A])], [target])
        compute = compute or interface.backend.jit(interface.metric.compute)
        result = to_numpy(compute(interface.state))
        assert all(np.isnan(value).all() for value in drop_fields([result], "classes")[0].values())


@select_interfaces("jax function")
def test_traced_function_requires_num_classes(interface):
    inputs = interface.backend.convert(factories.pad_dataset(**make_valid_inputs()))
    with pytest.raises(ValueError, match="num_classes"):
        interface.backend.jit(am.mean_average_precision)(*inputs)


@eager_interfaces
def test_unknown_setting_raises(interface):
    with pytest.raises((TypeError, ValueError), match="iou_treshold"):
        interface(*make_valid_inputs().values(), iou_treshold=0.5)
