"""COCO's panoptic files."""

import json

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from arraymetrics._array import loops
from arraymetrics._core.evaluation import compute_result
from arraymetrics._metrics.segmentation.panoptic.diagnostics import list_segments
from arraymetrics.io import _processes
from arraymetrics.io._panoptic import files, open_panoptic_files, read_id_map
from tests.panoptic.reference import compute_expected
from tests.panoptic.samples import (
    CLASSES,
    assert_results_equal,
    make_image,
    make_images,
    write_files,
)

PREDS, TARGETS = make_images(9)


@pytest.fixture
def paths(tmp_path):
    return write_files(tmp_path, PREDS, TARGETS)


def evaluate_files(*paths, **directories):
    return compute_result(*open_panoptic_files(*paths, **directories).measure_images())


def edit_json(path, edit, encoding="utf-8"):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content), encoding)


def get_segments(content):
    return content["annotations"][2]["segments_info"]


@pytest.mark.parametrize("may_fork", [False, True])
def test_files_are_measured_in_order_with_progress(paths, monkeypatch, may_fork):
    monkeypatch.setattr(files, "can_fork", lambda: may_fork and _processes.can_fork())
    monkeypatch.setattr(files, "_SECONDS_PER_IMAGE", 0.02)
    monkeypatch.setattr(loops, "_ROUND_ITEMS_PER_THREAD", 1)
    monkeypatch.setattr(files, "_IMAGES_PER_TASK", 2)
    monkeypatch.setattr(files, "MAX_CPU_PART_PIXELS", 100)
    opened, fractions = open_panoptic_files(*paths), []
    accumulator, state = opened.measure_images(True, lambda _, fraction: fractions.append(fraction))
    expected = compute_expected(PREDS, TARGETS, **CLASSES)
    assert_results_equal(compute_result(accumulator, state), expected)
    _, rows = list_segments(state)
    assert rows.segment_id[rows.is_target].tolist() == [
        segment["id"] for image in TARGETS for segment in image["segments_info"]
    ]
    assert len(fractions) > 1
    assert (opened.images[2].file_name, opened.class_names[3]) == ("2.jpg", "class 3")


def test_files_as_other_tools_save_them_give_the_same_result(paths, tmp_path):
    def stringify_ids(content):
        content["annotations"].reverse()
        for annotation in content["annotations"]:
            annotation["image_id"] = str(annotation["image_id"])
            for segment in annotation["segments_info"]:
                segment.update(id=float(segment["id"]), category_id=str(segment["category_id"]))
                segment["iscrowd"] = 0.0

    edit_json(paths[1], stringify_ids, "utf-8-sig")
    directory = (tmp_path / "results").rename(tmp_path / "png")
    for index, path in enumerate(directory.iterdir()):
        with Image.open(path) as image:
            converted = image.convert("RGBA") if index % 2 else image.quantize()
        converted.save(path)
    actual = evaluate_files(*paths, pred_directory=directory)
    assert_results_equal(actual, compute_expected(PREDS, TARGETS, **CLASSES))
    with pytest.raises(ValueError, match=r"results is not a directory.* without `\.json`"):
        evaluate_files(*paths)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "LA", "1"])
def test_ids_are_the_stored_colors_despite_gamma_and_transparency(tmp_path, mode):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    image, chunks, path = Image.fromarray(pixels).convert(mode), PngInfo(), tmp_path / "ids.png"
    chunks.add(b"gAMA", (100_000).to_bytes(4, "big"))
    image.save(path, pnginfo=chunks, **({"transparency": 3} if mode == "P" else {}))
    expected = np.asarray(image.convert("RGBA"))[..., :3] @ [1, 256, 65536]
    assert read_id_map(path).tolist() == expected.tolist()

    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(ValueError, match=r"ids\.png is not a complete PNG file"):
        read_id_map(path)


def test_a_targets_area_comes_from_the_json_file(tmp_path):
    images = [make_image([1, 1, 1, 0], {1: 0})] * 3
    paths = write_files(tmp_path, images, images)
    edit_json(paths[0], lambda content: get_segments(content)[0].update(area=4))
    edit_json(paths[1], lambda content: get_segments(content)[0].update(area=99))
    with pytest.warns(UserWarning, match="1 target segment.* differs from their pixel count"):
        assert evaluate_files(*paths)["pq"] == pytest.approx(2.75 / 3)


def test_predictions_for_other_images_are_left_out_with_a_warning(paths):
    edit_json(paths[0], lambda content: content["annotations"].pop())
    with pytest.warns(UserWarning, match="the images 8 are not in"):
        actual = evaluate_files(*paths)
    assert_results_equal(actual, compute_expected(PREDS[:8], TARGETS[:8], **CLASSES))


@pytest.mark.parametrize(
    ("file_index", "edit", "message"),
    [
        (1, lambda x: x["annotations"].pop(2), r"results\.json has no annotation for the images 2"),
        (1, lambda x: x["annotations"].append(x["annotations"][2]), "several annotations for"),
        (1, lambda x: get_segments(x).pop(), r"2\.png, image 2: the ids \d+ are in the PNG file"),
        (1, lambda x: get_segments(x).append({"id": 9, "category_id": 0}), "9 are in `segments"),
        (1, lambda x: get_segments(x)[0].update(category_id=4), r"json, image 2: .*category_id 4"),
        (0, lambda x: get_segments(x).append(get_segments(x)[0] | {"category_id": 90}), "same id"),
        (1, lambda x: x["annotations"][2].update(file_name="a.png"), r"a\.png does not exist"),
        (1, lambda x: x["annotations"][2].pop("segments_info"), r"`segments_info` .*\[2\]"),
        (0, lambda x: x["categories"][1].pop("isthing"), "the category 3 needs `isthing`"),
        (0, lambda x: x.pop("categories"), "ground truth before the results"),
    ],
)
def test_an_invalid_json_file_raises(paths, file_index, edit, message):
    edit_json(paths[file_index], edit)
    with pytest.raises(ValueError, match=message):
        evaluate_files(*paths)


@pytest.mark.parametrize(
    ("directory", "edit", "message"),
    [
        ("results", lambda pixels: pixels[1:], r"2\.png has the height and width \[11, 16\]"),
        ("results", lambda pixels: pixels[..., 0].astype(np.uint16), "16-bit grayscale"),
        ("results", lambda pixels: pixels[..., ::-1], "OpenCV"),
        ("targets", lambda pixels: pixels[..., ::-1], "OpenCV"),
    ],
)
def test_an_invalid_png_file_raises(paths, tmp_path, directory, edit, message):
    path = tmp_path / directory / "2.png"
    with Image.open(path) as image:
        pixels = np.asarray(image)
    Image.fromarray(edit(pixels)).save(path)
    with pytest.raises(ValueError, match=message):
        evaluate_files(*paths)
