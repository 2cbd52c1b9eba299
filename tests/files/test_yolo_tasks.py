"""YOLO's polygons, poses and rotated boxes."""

import json
import re

import numpy as np
import pytest
import shapely
from PIL import ExifTags, Image

import arraymetrics as am
from arraymetrics.io import load_yolo
from tests.files.samples import make_text_files
from tests.protocols import cases, oracles

BOX = "0.7 0.6 0.2 0.1"
POSE = f"0 {BOX} 0.62 0.57 0.7 0.6 0.78 0.63"
POSE_WITH_VISIBILITY = f"0 {BOX} 0.62 0.57 2 0.7 0.6 1 0 0 0"
SQUARE, DIAMOND = "0.2 0.2 0.6 0.2 0.6 0.6 0.2 0.6", "0.4 0.2 0.6 0.4 0.4 0.6 0.2 0.4"


@pytest.fixture
def load_lines(write_directory):
    """A function that loads the lines of one image. `config` is added to a data.yaml."""

    def load_files(label, prediction, config=None, **options):
        if config is not None:
            directory = write_directory({"data.yaml": f"names: [a]\n{config}"})
            options["names"] = directory / "data.yaml"
        paths = (write_directory({"a.txt": text}) for text in (label, prediction))
        return load_yolo(*paths, **options)

    return load_files


@pytest.mark.parametrize(
    ("label", "options"),
    [
        (POSE, {"config": "kpt_shape: [3, 2]"}),
        (POSE, {"config": "kpt_shape: [3, 2]", "task": "detect"}),
        (POSE, {"task": "pose", "iou_type": "bbox"}),
        (POSE_WITH_VISIBILITY, {"config": "kpt_shape: [3, 3]"}),
        (POSE_WITH_VISIBILITY, {}),
        (f"0 {BOX} 0.62 0.57 2 0.7 0.6 1", {}),
        (f"0 {BOX}", {"config": "kpt_shape: [3, 2]"}),
        ("0 0.6 0.55 0.8 0.55 0.8 0.65", {"task": "detect"}),
        ("0 0.6 0.55 0.8 0.55 0.8 0.65", {"task": "segment", "iou_type": "bbox"}),
    ],
)
def test_boxes_are_evaluated_against_the_labels_of_any_task(load_lines, label, options):
    assert load_lines(label, f"0 {BOX} 0.9", **options).report().summary["map"] == 1


@pytest.mark.parametrize(
    ("label", "prediction", "options", "message"),
    [
        (POSE, f"0 {BOX} 0.9", {}, "could be a polygon or a pose"),
        (POSE, "", {"config": "kpt_shape: [2, 2]"}, "2 keypoints of 2 values"),
        (POSE, "", {"config": "kpt_shape: [3, 4]"}, "Expected `kpt_shape`"),
        (POSE, "", {"config": "kpt_shape: 3"}, "to be a list of numbers"),
        (POSE, "", {"config": "kpt_shape: [3, 2]", "task": "segment"}, "declares poses"),
        (f"0 {BOX} 0.6 0.6 1 0 0 0", "", {"task": "pose"}, "[3, 2] or [2, 3]"),
        (f"0 {BOX}", "", {"task": "pose"}, "the same number of keypoints"),
        (f"0 {BOX} 0.5", "", {"task": "pose"}, "no valid keypoints"),
        (POSE, f"{POSE} 0.9", {"task": "pose"}, "aspect ratio"),
        (POSE, POSE, {"task": "pose"}, "3 keypoints, and the score"),
        (POSE, f"0 {BOX} 0.9", {"task": "pose"}, "the predictions are boxes"),
        (POSE, f"0 {BOX} 9 9 8 8 7 7 1", {"task": "pose", "image_sizes": (9, 9)}, "in pixels"),
        (POSE, "", {"task": "pose", "image_sizes": {"b.png": (9, 9)}}, "lacks the images 'a'"),
        (POSE, "", {"task": "pose", "image_sizes": (9, 9, 3)}, "a height and a width"),
        (f"0 {BOX}", "", {"image_sizes": (9, 9)}, "only to keypoints"),
        (f"0 {SQUARE}", f"0 {SQUARE} 0.9", {}, "need `task`"),
        (f"0 {SQUARE}", f"0 {SQUARE}", {"task": "segment"}, "save_conf=True"),
        (f"0 {SQUARE}\n0 {BOX}", "", {"task": "segment"}, "line 2 has 5 fields"),
        (f"0 {SQUARE} 0.1 0.4", "", {"task": "obb"}, "x and y of four points"),
        (f"0 {BOX}", "", {"task": "classify"}, "task must be one of"),
    ],
)
def test_unclear_or_contradictory_layout_is_rejected(
    load_lines, label, prediction, options, message
):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_lines(label, prediction, **options)


@pytest.mark.parametrize(
    ("task", "corner_count", "tolerance"), [("obb", 4, 1e-9), ("segment", 40, 0.005)]
)
def test_iou_matches_shapely_in_pixels(load_lines, task, corner_count, tolerance):
    angles = np.linspace(0, 2 * np.pi, corner_count, endpoint=False) + 0.3
    radii = np.random.default_rng(0).uniform(0.25, 0.3, (2, corner_count, 1))
    polygons = 0.5 + radii * np.column_stack([np.cos(angles), np.sin(angles)])
    label, prediction = (" ".join(map(str, [0, *polygon.flat])) for polygon in polygons)
    dataset = load_lines(label, f"{prediction} 0.9", task=task)
    first, second = shapely.polygons(polygons * [1920, 1080])
    iou = first.intersection(second).area / first.union(second).area
    settings = {"iou_thresholds": [iou - tolerance, iou + tolerance]}
    assert dataset.report(**settings).summary["map"] == 0.5
    result = am.mean_average_precision(
        *dataset.to_lists(), iou_type=dataset.iou_type, protocol=dataset.protocol, **settings
    )
    assert result["map"] == 0.5


@pytest.mark.parametrize("task", ["segment", "obb"])
def test_command_evaluates_shapes_or_their_boxes(write_directory, run_command, task):
    paths = write_directory({"a.txt": f"0 {SQUARE}"}), write_directory({"a.txt": f"0 {DIAMOND} 1"})
    arguments = "yolo", *paths, "--task", task, "--json"
    assert run_command(*arguments)["map_75"] == 0
    assert run_command(*arguments, "--iou-type", "bbox")["map_75"] == 1


def test_contour_of_fewer_than_three_points_is_a_false_positive(load_lines):
    predictions = f"0 0.2 0.2 0.9\n0 0.2 0.2 0.4 0.4 0.8\n0 {SQUARE} 0.7"
    dataset = load_lines(f"0 {SQUARE}", predictions, task="segment")
    assert dataset.report().summary["map"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("name", cases.POSE_CONFIGS)
def test_poses_match_recorded_results(write_directory, run_command, name):
    config = cases.POSE_CONFIGS[name]
    preds, target = cases.generate_poses(config["kpt_shape"])
    paths = (
        write_directory(
            make_text_files(
                (f"{index}.txt", *row) for index, rows in enumerate(images) for row in rows.tolist()
            )
        )
        for images in (target, preds)
    )
    names = write_directory({"data.yaml": json.dumps(config | {"names": ["a", "b"]})}) / "data.yaml"
    size = "{1}x{0}".format(*cases.POSE_IMAGE_SIZE)
    result = run_command("yolo", *paths, "--names", names, "--image-sizes", size, "--json")
    expected = json.loads(oracles.RECORDED.read_text())["poses"][name]
    assert 0.1 < expected["map"] < 0.9
    assert {key: result[key] for key in expected} == pytest.approx(expected, abs=1e-9)


def test_image_sizes_are_read_from_the_images(load_lines, write_directory):
    directory, exif = write_directory({}), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (50, 100)).save(directory / "a.JPG", exif=exif)
    for source in directory, {"images/a.png": (50, 100)}, (50, 100):
        dataset = load_lines(POSE_WITH_VISIBILITY, f"{POSE} 0.9", image_sizes=source)
        assert dataset.targets["keypoints"][0, 1].tolist() == pytest.approx([70, 30, 1])
        assert dataset.report(sigmas=[0.1] * 3).summary["map"] == 1
    with pytest.raises(ValueError, match="not an image"):
        load_lines(POSE, "", task="pose", image_sizes=write_directory({"a.png": "text"}))


def test_sigmas_may_be_given_by_class_id_or_name(load_lines):
    line = POSE.replace("0", "7", 1)
    dataset = load_lines(line, f"{line} 0.9", task="pose", names={7: "cat"}, image_sizes=(9, 9))
    for key in 7, "cat":
        assert dataset.report(sigmas={key: [0.1] * 3}).summary["map"] == 1
    with pytest.raises(ValueError, match="unknown classes: 0"):
        dataset.report(sigmas={0: [0.1] * 3})


def test_image_sizes_set_the_size_of_masks(load_lines):
    dataset = load_lines(f"0 {SQUARE}", f"0 {SQUARE} 1", task="segment", image_sizes=(50, 100))
    assert dataset.to_lists()[1][0]["masks"][0]["size"] == [50, 100]
    assert dataset.targets["pixels"].tolist() == [20 * 40]
    assert dataset.report().summary["map"] == 1
