"""The gallery's choice of objects, its shapes, and how it finds and orients images."""

import base64
import io
import json
import os
import warnings

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path as Polygon
from PIL import ExifTags, Image
from pycocotools import mask as codec

import arraymetrics as am
from arraymetrics._metrics.average_precision.state.tables import TARGETS
from arraymetrics.cli import main
from arraymetrics.coco import load_coco
from arraymetrics.io import load_yolo
from arraymetrics.numpy import MeanAveragePrecision
from arraymetrics.report._detection import gallery_sections
from arraymetrics.report._detection.errors import build_error_table
from arraymetrics.report._detection.gallery import builder
from arraymetrics.report._detection.gallery.lists import ObjectList, rank_worst_images
from arraymetrics.report._detection.gallery.objects import STYLES, ReportObjects
from tests.detection import factories
from tests.detection.factories import generate_dataset, make_preds, make_targets

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

RED_BOX = [60, 0, 80, 20]  # in the image of `make_pixels`


def make_pixels():
    """Make a black image that is 80 wide and 40 high, and red in `RED_BOX`."""
    pixels = np.zeros((40, 80, 3), np.uint8)
    pixels[:20, 60:, 0] = 255
    return pixels


def make_missed_report(names=("a.png",), box=RED_BOX, **settings):
    """Report one missed target in each image, which a low-scoring prediction covers."""
    preds, target = [make_preds([box], 0.1)] * len(names), [make_targets([box])] * len(names)
    return am.detection_report(preds, target, image_ids=list(names), **settings)


def make_gallery(report, images=None, score=0.25):
    return builder.Gallery(ReportObjects(report._evaluation, score, 0.5), images)


def build_data(gallery):
    return json.loads(json.dumps(gallery.build_script().data))


def encode_target_images(report, images=None):
    """Return the gallery's JSON object of each image, with a crop of each target."""
    gallery = make_gallery(report, images)
    gallery.add_list(ObjectList("all", TARGETS, np.arange(len(report.matches().targets["index"]))))
    return list(build_data(gallery)["images"].values())


def is_target_red(image):
    """Test whether the embedded pixels at the center of the image's first object are red."""
    patch = image["crops"][0].get("patch") or image["patch"]
    pixels = Image.open(io.BytesIO(base64.b64decode(patch["jpeg"])))
    center = np.reshape(image["objects"][0]["box"], (2, 2)).mean(axis=0)
    position = (center - patch["rectangle"][:2]) / patch["rectangle"][2:] * pixels.size
    return np.allclose(pixels.getpixel(tuple(map(int, position))), (255, 0, 0), atol=40)


def list_subjects(data, list_id):
    """List the image and the JSON object of each crop's subject."""
    subjects = []
    for image_index, crop_index in data["lists"][list_id]["crops"]:
        image = data["images"][str(image_index)]
        objects = [image["objects"][index] for index in image["crops"][crop_index]["objects"]]
        subjects.append((image_index, objects[0 if data["lists"][list_id]["isTarget"] else -1]))
    return subjects


def get_link(data, address):
    return data["links"][int(address.removeprefix("#objects-"))]


@pytest.fixture(scope="module")
def report():
    return am.detection_report(*generate_dataset(factories.draw_random_boxes, seed=3))


def test_error_lists_have_the_top_scores_of_each_type(report):
    gallery = make_gallery(report)
    table, _ = gallery_sections.add_error_links(gallery, build_error_table(report.errors()))
    data, (preds, _) = build_data(gallery), report.matches()
    for (name, error), address in zip(report.errors().items(), table.links, strict=True):
        (list_id,) = get_link(data, address)["lists"]
        assert data["lists"][list_id]["count"] == error.count > 0
        subjects = list_subjects(data, list_id)
        assert {subject["error"] for _, subject in subjects} == {name}
        rows = np.flatnonzero((preds["error"] == name) & (preds["outcome"] == "fp"))
        rows = rows[np.argsort(-preds["score"][rows], kind="stable")][: len(subjects)]
        actual = [(image, subject["index"]) for image, subject in subjects[: len(rows)]]
        assert actual == list(zip(preds["image"][rows], preds["index"][rows], strict=True))


def test_class_links_have_the_counts_of_the_operating_point(report):
    gallery = make_gallery(report)
    table = gallery_sections.add_class_links(gallery, report._evaluation.build_class_table())
    data, point = build_data(gallery), report.at(0.25).per_class
    for index, address in enumerate(table.links):
        for outcome, list_id in zip(
            ("fp", "fn", "tp"), get_link(data, address)["lists"], strict=True
        ):
            assert data["lists"][list_id]["count"] == getattr(point, outcome)[index]
            for _, subject in list_subjects(data, list_id):
                assert subject["label"].split()[:2] == [outcome.upper(), report.class_names[index]]


def test_matrix_cells_lead_to_their_pairs(report):
    gallery = make_gallery(report)
    _, matrix = gallery_sections.iter_confusion_parts(gallery, 0.25)
    data, expected = build_data(gallery), report.confusion_matrix(0.25)
    assert sorted(matrix.cells) == [tuple(cell) for cell in np.argwhere(expected).tolist()]
    for cell, (count, address) in matrix.cells.items():
        crops = data["lists"][get_link(data, address)["lists"][0]]["crops"]
        assert (count, len(crops)) == (expected[cell], min(expected[cell], 36))
        for image_index, crop_index in crops:
            image = data["images"][str(image_index)]
            objects = [image["objects"][index] for index in image["crops"][crop_index]["objects"]]
            names = {item["isTarget"]: item["label"].split()[1] for item in objects}
            for is_target, position in zip((1, 0), cell, strict=True):
                assert matrix.names[position] in (names.get(is_target), "background")


def test_crowded_images_do_not_fill_the_worst_ones():
    # 10 crowded images with nothing found, 30 with one missed target, and 2 without an error.
    targets, errors = np.repeat([50, 2, 2], [10, 30, 2]), np.repeat([50, 1, 0], [10, 30, 2])
    order = rank_worst_images({"targets": targets, "errors": errors, "tp": targets - errors})
    assert order[:8].tolist() == [10, 11, 12, 0, 13, 14, 15, 1]
    assert sorted(order) == list(range(40))


def test_outcomes_differ_without_color():
    assert len({style.tag for style in STYLES.values()}) == len(STYLES)
    assert len({(style.width, style.dashes) for style in STYLES.values()}) == len(STYLES)


@pytest.mark.parametrize("is_encoded", [False, True])
def test_the_contours_of_a_mask_enclose_its_pixels(is_encoded):
    y, x = np.mgrid[:90, :120]
    mask = (np.hypot(x - 70, y - 40) < 30) & (np.hypot(x - 70, y - 40) > 12)  # a ring
    masks = [codec.encode(np.asfortranarray(mask, np.uint8))] if is_encoded else mask[None]
    target = {"masks": masks, "labels": np.array([0])}
    report = am.detection_report([target | {"scores": np.ones(1)}], [target], iou_type="segm")
    ax = report.plot_image(0, ax=Figure().subplots())
    outer, inner = (Polygon(line) for line in ax.collections[0].get_segments())
    centers = np.stack([x.ravel(), y.ravel()], axis=1) + 0.5
    is_inside = outer.contains_points(centers) & ~inner.contains_points(centers)
    assert np.count_nonzero(is_inside != mask.ravel()) < 0.04 * mask.sum()
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 120), (90, 0))


def test_shapes_follow_their_rows_through_padding_duplicates_and_subsets():
    triangle = np.array([[0, 0], [10, 0], [0, 10]])
    polygons = triangle * np.arange(1, 9).reshape(4, 2, 1, 1)
    polygons[3] = polygons[0]
    target = {"polygons": polygons, "labels": np.array([[0, 0], [0, 0], [-1, 0], [0, 0]])}
    preds = target | {"scores": np.ones((4, 2))}
    report = am.detection_report(
        preds, target, iou_type="polygon", image_ids=[7, 5, 3, 7], valid=[True, False, True, True]
    )
    paths = [[item["path"] for item in image["objects"]] for image in encode_target_images(report)]
    first, second = "M0.0 0.0 10.0 0.0 0.0 10.0 0.0 0.0", "M0.0 0.0 20.0 0.0 0.0 20.0 0.0 0.0"
    assert paths == [[first.replace("10", "60")] * 2, [first, second] * 2]
    assert encode_target_images(report.subset([7]))[0]["objects"][1]["path"] == second


def test_poses_have_limbs_and_only_their_labeled_keypoints():
    keypoints = np.stack([np.arange(17) * 9, np.arange(17) * 5, np.arange(17) > 4], axis=1)
    target = {"keypoints": keypoints[None], "area": np.array([900.0]), "labels": np.array([0])}
    pred = {"keypoints": keypoints[None], "scores": np.ones(1), "labels": np.array([0])}
    (image,) = encode_target_images(am.detection_report([pred], [target], iou_type="keypoints"))
    counts = [(len(item["points"]) // 2, item["path"].count("M")) for item in image["objects"]]
    assert counts == [(12, 12), (17, 16)]


def test_a_streaming_metric_draws_the_boxes_of_masks():
    target = {"masks": make_pixels()[None, :, :, 0], "labels": np.array([0])}
    metric = MeanAveragePrecision(iou_type="segm", diagnostics=True)
    metric.update([target | {"scores": np.ones(1)}], [target])
    (image,) = encode_target_images(metric.report(), lambda _: make_pixels())
    assert image["objects"][0]["path"].count(" ") == 9
    assert is_target_red(image)


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels / 255,
        lambda pixels: (pixels.transpose(2, 0, 1) - 100.0) / 50,
        lambda pixels: pixels.astype(int),
        Image.fromarray,
    ],
)
def test_a_function_may_return_pixels(convert):
    assert is_target_red(
        *encode_target_images(make_missed_report(), lambda _: convert(make_pixels()))
    )


@pytest.mark.parametrize(
    ("box", "settings"),
    [([0.75, 0, 1, 0.5], {"area_ranges": {}}), ([0.75, 0, 1, 0.5], {"image_sizes": [(400, 800)]})],
)
def test_coordinates_are_scaled_to_the_image(box, settings):
    report = make_missed_report(box=box, **settings)
    assert is_target_red(*encode_target_images(report, lambda _: make_pixels()))


@pytest.mark.parametrize(
    ("box", "size"),
    [
        (RED_BOX, {"width": 80, "height": 40}),  # annotated on the stored pixels
        (RED_BOX, {}),
        ([20, 60, 40, 80], {"width": 40, "height": 80}),  # annotated as a viewer shows it
        ([20, 60, 40, 80], {}),
    ],
)
def test_exif_orientation_follows_the_annotations(tmp_path, box, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn clockwise
    Image.fromarray(make_pixels()).save(tmp_path / "a.jpg", exif=exif)
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [*box[:2], 20, 20]}
    ground_truth = {"images": [{"id": 1, "file_name": "a.jpg"} | size], "categories": [{"id": 1}]}
    files = load_coco(ground_truth | {"annotations": [annotation]}, [annotation | {"score": 1}])
    assert is_target_red(*encode_target_images(files.report(), tmp_path))


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("a", "a.PNG"),
        ("a", "a.jfif"),
        ("a.b", "val/a.b.png"),
        ("val\\a.png", "val/a.png"),
        ("/another/machine/a.png", "a.png"),
        ("e\u0301", "\u00e9.png"),
        (139, "000000000139.png"),
    ],
)
def test_an_incomplete_name_resolves_to_its_file(tmp_path, name, path):
    (tmp_path / "val").mkdir()
    Image.fromarray(make_pixels()).save(tmp_path / path)
    assert is_target_red(*encode_target_images(make_missed_report([name]), tmp_path))


def test_unreadable_and_outside_files_get_placeholders_and_one_warning(tmp_path):
    directory, outside_path = tmp_path / "images", tmp_path / "outside.png"
    (directory / "left").mkdir(parents=True)
    for path in (outside_path, directory / "left" / "1.png"):
        Image.fromarray(make_pixels()).save(path)
    (directory / "link.png").symlink_to(outside_path)
    (directory / "parent").symlink_to(tmp_path)
    (directory / "text.png").write_text("no image")
    (directory / "cut.png").write_bytes(outside_path.read_bytes()[:60])
    os.mkfifo(directory / "pipe.png")
    names = ["../outside.png", str(outside_path), "link.png", "link", "parent/outside.png"]
    names += ["text.png", "cut.png", "pipe.png", "left", "a\0b", "x" * 300, "right/1.png", "\ud800"]
    with pytest.warns(UserWarning, match=f"{len(names)} of the images") as records:
        images = encode_target_images(make_missed_report([*names, "left/1.png"]), directory)
    assert len(records) == 1
    assert [image["name"] for image in images if "jpeg" in str(image)] == ["left/1.png"]
    assert sum(image.get("notice") == "could not be read" for image in images) == len(names)


@pytest.mark.parametrize("limit_name", ["_MAX_BYTES", "_MAX_DECODED_PIXELS"])
def test_every_link_keeps_one_object_beyond_the_limits(monkeypatch, limit_name):
    monkeypatch.setattr(builder, limit_name, 1)
    loaded_ids = []
    gallery = make_gallery(
        make_missed_report(range(40)), lambda image_id: loaded_ids.append(image_id) or make_pixels()
    )
    for rows in np.arange(40).reshape(20, 2):
        gallery.add_link("title", [ObjectList("title", TARGETS, rows)])
    data = build_data(gallery)
    assert [len(entry["crops"]) for entry in data["lists"]] == [1] * 20
    assert len(loaded_ids) == sum("jpeg" in str(image) for image in data["images"].values()) == 12


@pytest.mark.parametrize(
    ("preds", "target"),
    [
        ([], []),
        ([make_preds()], [make_targets()]),
        ([make_preds()], [make_targets([[5, 5, 5, 5]])]),
        ([make_preds([[np.nan] * 4, [9, 9, 0, 0], [-1e30, 0, 1e30, 1e-9]])], [make_targets()]),
    ],
)
def test_empty_and_malformed_input_gives_valid_json(preds, target):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = am.detection_report(preds, target)
    gallery = make_gallery(report, lambda _: make_pixels())
    gallery_sections.add_class_links(gallery, report._evaluation.build_class_table())
    assert list(gallery_sections.iter_confusion_parts(gallery, 0.25))
    assert list(gallery_sections.iter_worst_image_parts(gallery, 0.25))
    text = json.dumps(gallery.build_script().data, allow_nan=False)
    assert ("jpeg" in text) == bool(len(report.classes))


@pytest.mark.backends("numpy", "torch")
def test_masks_and_images_may_be_arrays_of_another_library(backend):
    target = {"masks": make_pixels()[None, None, :, :, 0] / 255, "labels": np.array([[0]])}
    preds, target = backend.convert((target | {"scores": np.ones((1, 1))}, target))
    report = am.detection_report(preds, target, iou_type="segm")
    assert is_target_red(*encode_target_images(report, lambda _: backend.array(make_pixels())))


def test_invalid_arguments_say_why(tmp_path):
    report, path = make_missed_report(), tmp_path / "page.html"
    with pytest.raises(ValueError, match="is not a directory"):
        report.save_html(path, images=tmp_path / "missing")
    with pytest.raises(TypeError, match="`images` to be a directory, or a function"):
        report.save_html(path, images=[make_pixels()])
    with pytest.raises(ValueError, match="diagnostics=True"):
        make_missed_report(diagnostics=False).save_html(path, images=tmp_path)
    with pytest.raises(ValueError, match=r"\[H, W, C\].*got \[2, 5, 5\]"):
        report.plot_image("a.png", np.zeros((2, 5, 5)))
    with pytest.raises(TypeError, match="a path, an array or a Pillow image, got int"):
        report.plot_image("a.png", 3)
    with pytest.raises(ValueError, match="No image of this report has the id 'b'"):
        report.plot_image("b")


def test_plot_image_labels_each_outcome():
    preds = [make_preds([RED_BOX, [0, 0, 9, 9], [0, 20, 9, 29]], [0.9, 0.8, 0.1])]
    target = [make_targets([RED_BOX, [30, 20, 50, 40]])]
    report = am.detection_report(preds, target, class_names=["$x^$"], image_ids=["$y^$"])
    ax = report.plot_image("$y^$", make_pixels(), ax=Figure().subplots())
    assert [text.get_text() for text in ax.texts] == ["TP $x^$ 0.90", "FN $x^$", "FP $x^$ 0.80"]
    assert (ax.images[0].get_array() == make_pixels()).all()
    ax.figure.savefig(io.BytesIO(), format="raw")  # which raises if the names are parsed as math


def test_plot_image_finds_the_image_in_a_directory(tmp_path):
    Image.fromarray(make_pixels()).save(tmp_path / "a.png")
    ax = make_missed_report().plot_image("a.png", tmp_path, ax=Figure().subplots())
    assert (ax.images[0].get_array() == make_pixels()).all()
    with pytest.warns(UserWarning, match="not in the image directory"):  # the stem is ambiguous
        make_missed_report(["day/a.png", "night/a.png"]).plot_image("day/a.png", tmp_path, ax=ax)


def test_plot_image_keeps_a_label_near_the_right_edge_on_the_canvas():
    ax = make_missed_report(box=[76, 9, 80, 20]).plot_image("a.png", make_pixels())
    (label,) = ax.texts
    assert label.get_window_extent().x1 <= ax.get_window_extent().x1 + 1


def test_the_command_draws_yolo_files_on_their_images(tmp_path, capsys):
    for name, line in (("labels", "0 .875 .25 .25 .5"), ("preds", "0 .2 .5 .2 .2 .9")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(line)
    Image.fromarray(make_pixels()).save(tmp_path / "a.webp")
    arguments = ["yolo", f"{tmp_path}/labels", f"{tmp_path}/preds", f"--image-directory={tmp_path}"]
    assert main(arguments) != 0
    assert "requires --html" in capsys.readouterr().err
    assert main([*arguments, f"--html={tmp_path}/page.html"]) == 0
    text = (tmp_path / "page.html").read_text("utf-8").partition('id="data">')[2]
    image = json.loads(text.partition("</script>")[0])["images"]["0"]
    assert is_target_red(image | {"crops": [{}]})


def test_yolo_masks_without_image_sizes_keep_the_aspect_ratio_of_their_images(tmp_path):
    polygon = "0 .75 0 1 0 1 .5 .75 .5"
    for name, line in (("labels", polygon), ("preds", f"{polygon} .1")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(line)
    Image.fromarray(make_pixels()).save(tmp_path / "a.png")
    report = load_yolo(tmp_path / "labels", tmp_path / "preds", task="segment").report()
    (image,) = encode_target_images(report, tmp_path)
    assert image["size"] == [80, 40]
    assert image["objects"][0]["box"] == RED_BOX
    assert is_target_red(image)
