"""The YOLO reader."""

import json
import re

import pytest

from arraymetrics.io import load_yolo
from tests.files.samples import TEXT_VARIANTS, apply_variant, make_text_files

BOX = "0.5 0.5 0.2 0.4"
LABELS = {"a.txt": f"0 {BOX}\n2.0 {BOX}\n", "empty.txt": "", "missed.txt": f"0 {BOX}\n"}
PREDICTIONS = {"a.txt": f"0 {BOX} 0.8\n2\t{BOX} 7e-1\n", "background.txt": f"2 {BOX} 0.9\n"}
NAMES = {0: "no", 1: "007", 2: "café au lait"}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_files_are_parsed(write_directory, variant):
    dataset = load_yolo(
        write_directory(apply_variant(variant, LABELS)),
        write_directory(apply_variant(variant, PREDICTIONS)),
    )
    assert dataset.image_ids == ["a", "background", "empty", "missed"]
    assert (dataset.categories, dataset.protocol) == ({0: "0", 2: "2"}, "ultralytics")
    preds, target = dataset.to_lists()
    assert target[0]["boxes"].tolist() == preds[0]["boxes"].tolist() == [[0.5, 0.5, 0.2, 0.4]] * 2
    assert dataset.report(protocol="coco").per_class["map"] == pytest.approx([51 / 101, 0.5])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.yaml", "nc: 3\nnames: [no, 007, 'café au lait']  # the classes"),
        ("data.yml", "\ufeffnames:\r\n  2: café au lait\r\n  0: no\r\n  1: 007\r\n"),
        ("obj.names", "no\r\n007\r\ncafé au lait\r\n\r\n"),
    ],
)
def test_names_are_read_from_a_file(write_directory, run_command, name, content):
    names = write_directory({name: content}) / name
    paths = write_directory(LABELS), write_directory(PREDICTIONS)
    result = run_command("yolo", *paths, "--names", names, "--json", "--per-class")
    assert (result["protocol"], result["class_names"]) == ("ultralytics", [*NAMES.values()])


def test_names_come_from_the_argument_or_classes_txt(write_directory):
    labels, preds = (
        write_directory(LABELS | {"classes.txt": "a\nb\nc"}),
        write_directory(PREDICTIONS),
    )
    assert load_yolo(labels, preds).categories == {0: "a", 1: "b", 2: "c"}
    for names in NAMES, [*NAMES.values()]:
        assert load_yolo(labels, preds, names=names).categories == NAMES


def test_polygon_is_replaced_by_its_bounding_box(write_directory):
    dataset = load_yolo(
        write_directory({"a.txt": "0 0.25 0.5 0.75 0.5 0.5 0.75"}), write_directory({})
    )
    assert dataset.targets["boxes"].tolist() == [[0.5, 0.625, 0.5, 0.25]]


def test_repeated_label_counts_once(write_directory):
    labels = {"a.txt": f"0 {BOX}\n0.0 {BOX}0\n0 0.5 0.5 0.4 0.2\n", "b.txt": f"0 {BOX}"}
    targets = load_yolo(write_directory(labels), write_directory({})).targets
    assert (targets["image"].tolist(), targets["index"].tolist()) == ([0, 0, 1], [0, 2, 0])


def test_default_result_matches_ultralytics(write_directory, run_command):
    labels = {"a.txt": f"0 {BOX}\n0 0.1 0.1 0.1 0.1", "night/cafe\u0301.txt": f"1 {BOX}"}
    preds = {"a.TXT": f"0 {BOX} 0.9", "caf\u00e9.txt": f"1 {BOX} 0.9"}
    result = run_command("yolo", write_directory(labels), write_directory(preds), "--json")
    assert result["map"] == pytest.approx(0.752475, abs=1e-6)


def test_image_list_selects_images(write_directory):
    dataset = load_yolo(
        write_directory(LABELS), write_directory(PREDICTIONS), images=["./val/a.JPG", "bare.png"]
    )
    assert dataset.image_ids == ["a", "bare"]
    assert dataset.report().summary["map"] == 1


def test_settings_that_require_image_sizes_are_rejected(write_directory):
    dataset = load_yolo(write_directory(LABELS), write_directory(PREDICTIONS))
    assert "map_small" not in dataset.report(protocol="coco").summary
    with pytest.raises(ValueError, match="no image sizes"):
        dataset.report(protocol="coco", area_ranges={"tiny": (0, 9)})
    with pytest.raises(ValueError, match="normalized"):
        dataset.report(protocol="voc")


# The labels and predictions, by a fragment of the expected error message.
INVALID_FILES = {
    "a.txt, line 2 has 4 fields": ({"a.txt": "\n0 1 1 1"}, PREDICTIONS),
    "swapped": (PREDICTIONS, LABELS),
    "save_conf=True": (LABELS, LABELS),
    "Track ids are not read": (LABELS, {"a.txt": f"0 {BOX} 0.9 17"}),
    "neither a box nor a polygon": ({"a.txt": "0 10 10 50 10 50 50"}, PREDICTIONS),
    "line 2 has 'nan' where": (LABELS, {"a.txt": f"0 {BOX} 1\n0 {BOX} nan"}),
    "has 'dog' where": ({"a.txt": f"dog {BOX}"}, PREDICTIONS),
    "starts with 0.5; expected": (LABELS, {"a.txt": f"{BOX} 0.9 1"}),
    "has a box in pixels": (LABELS, {"a.txt": "0 50 50 20 40 0.9"}),
    "negative width": ({"a.txt": "0 0.5 0.5 -0.1 0.1"}, PREDICTIONS),
    "class 2, which is not among the 2 names": (LABELS | {"classes.txt": "a\nb"}, PREDICTIONS),
    "'image0' versus 'a'": (LABELS, {"image0.txt": ""}),
    "score came second": (LABELS, {"a.txt": "".join(f"{index} 0.9 {BOX}\n" for index in range(3))}),
    "two corners": (
        LABELS,
        {"a.txt": "".join(f"{index} 0.7 0.7 0.9 0.9 1\n" for index in range(3))},
    ),
    "x and y were a corner": ({f"{index}.txt": "0 0.1 0.6 0.5 0.3" for index in range(3)}, {}),
    "several runs wrote": (LABELS, {"a.txt": PREDICTIONS["a.txt"] * 2}),
    "ends with 17; expected a score": (LABELS, {"a.txt": f"0 {BOX} 17"}),
    "contain no objects": ({"a.txt": ""}, PREDICTIONS),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_files_are_rejected(write_directory, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_yolo(*map(write_directory, INVALID_FILES[message]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("names:\n\t0: a", "line 2 is not valid YAML"),
        ("nc: 3", "no list or mapping of classes"),
        ("x: &x [a, b]\nnames: [*x, *x]", "where a class name is expected"),
        ("names: {cat: 0}", "non-negative integers"),
    ],
)
def test_invalid_yaml_names_are_rejected(write_directory, content, message):
    with pytest.raises(ValueError, match=message):
        load_yolo(
            write_directory(LABELS),
            write_directory({}),
            names=write_directory({"a.yaml": content}) / "a.yaml",
        )


# The labels and predictions, by a fragment of the expected warning.
SUSPICIOUS_FILES = {
    "two runs": (LABELS, {"a.txt": PREDICTIONS["a.txt"] + f"0 {BOX} 0.8"}),
    "10 of the 11 files": (LABELS, {f"{name}.txt": "" for name in ["a", *range(10)]}),
    "classes 7 are not among": (LABELS | {"classes.txt": "a\nb\nc"}, {"a.txt": f"7 {BOX} 1"}),
}


@pytest.mark.parametrize("message", SUSPICIOUS_FILES)
def test_suspicious_files_warn(write_directory, message):
    with pytest.warns(UserWarning, match=message):
        load_yolo(*map(write_directory, SUSPICIOUS_FILES[message]))


def test_off_by_one_class_ids_warn(write_directory):
    labels = {f"{index}.txt": f"{index} {BOX}" for index in range(10)}
    preds = {f"{index}.txt": f"{index + 1} {BOX} 0.9" for index in range(10)}
    with pytest.warns(UserWarning, match="look shifted"):
        load_yolo(write_directory(labels), write_directory(preds)).report()


def test_listed_images_without_files_warn(write_directory):
    images = ["a.HEIC", *(f"missed {index}" for index in range(9))]
    with pytest.warns(UserWarning, match="9 of the 10 listed images"):
        load_yolo(write_directory(LABELS), write_directory(PREDICTIONS), images=images)


def test_normalized_boxes_match_pycocotools(data, write_directory, run_command):
    ground_truth, results, expected = (
        json.loads((data / "voc-100" / f"{name}.json").read_text())
        for name in ("gt", "dt", "expected")
    )
    images = {image["id"]: image for image in ground_truth["images"]}

    def make_row(entry):
        (x, y, w, h), image = entry["bbox"], images[entry["image_id"]]
        width, height = image["width"], image["height"]
        box = (x + w / 2) / width, (y + h / 2) / height, w / width, h / height
        return f"{image['id']}.txt", entry["category_id"], *box, entry.get("score", "")

    paths = (
        write_directory(make_text_files(map(make_row, entries)))
        for entries in (ground_truth["annotations"], results)
    )
    result = run_command("yolo", *paths, "--json", "--protocol", "coco")
    stats = expected["results"]["bbox"]["stats"]
    assert result["map_50"] == pytest.approx(stats[1], abs=1e-9)


@pytest.mark.parametrize("group_length", [1, 100, 2**17])
@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_lines_that_are_parsed_together_keep_their_file_and_line(
    write_directory, monkeypatch, group_length, separator
):
    monkeypatch.setattr("arraymetrics.io._fields._GROUP_LENGTH", group_length)
    class_ids = {f"{index:03}.txt": range(index, index + index % 4) for index in range(100)}
    labels = {name: separator.join(f"{x} {BOX}" for x in ids) for name, ids in class_ids.items()}
    predictions = write_directory({"001.txt": f"1 {BOX} 0.5"})
    _, target = load_yolo(write_directory(labels), predictions).to_lists()
    assert [image["labels"].tolist() for image in target] == [*map(list, class_ids.values())]

    labels["070.txt"] += f"\n-1 {BOX}"
    with pytest.raises(ValueError, match=rf"070\.txt, line {2 + len(separator)} starts with -1"):
        load_yolo(write_directory(labels), predictions)
