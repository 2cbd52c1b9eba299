"""The reader of Open Images files, and the `openimages` command."""

import gzip
import json

import numpy as np
import pytest

import arraymetrics as am
from arraymetrics.cli import main
from arraymetrics.io import load_openimages, load_openimages_hierarchy

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

HIERARCHY = {
    "LabelName": "root",
    "Subcategory": [
        {
            "LabelName": "/m/animal",
            "Subcategory": [{"LabelName": "/m/cat"}, {"LabelName": "/m/dog"}],
            "Part": [{"LabelName": "/m/tail"}],
        },
        {"LabelName": "/m/tail"},
    ],
}
BOXES = """ImageID,Source,LabelName,XMin,XMax,YMin,YMax,IsGroupOf
007,xclick,/m/cat,0.5,1,0,0.25,0
1e5,xclick,/m/dog,0,1,0,1,1
"""
LABELS = "ImageID,Source,LabelName,Confidence\n007,human,/m/cat,1\n7,human,/m/animal,0\n"
RESULTS = """ImageID,LabelName,Score,XMin,XMax,YMin,YMax
007,/m/cat,0.5,0.5,1,0,0.25
7,/m/cat,0.9,0.5,1,0,0.25
007,/m/dog,0.9,0.5,1,0,0.25
1e5,/m/dog,0.8,0,0.2,0,0.2
1e5,/m/animal,0.8,0,0.2,0,0.2
"""
FILES = {
    "boxes.csv": BOXES,
    "results.csv": RESULTS,
    "labels.csv": LABELS,
    "hierarchy.json": json.dumps(HIERARCHY),
    "names.csv": '/m/cat,"Cat, domestic"\n/m/dog,Dog\n',
}
CLASS_APS = [0.5, 0.5, 1, -1]  # animal, cat, dog, tail


def load_files(directory, results="results.csv", **options):
    paths = {"labels": directory / "labels.csv", "hierarchy": directory / "hierarchy.json"}
    return load_openimages(directory / "boxes.csv", directory / results, **paths | options)


def list_arguments(directory):
    inputs = ["openimages", directory / "boxes.csv", directory / "results.csv"]
    return [
        *inputs,
        "--labels",
        directory / "labels.csv",
        "--hierarchy",
        directory / "hierarchy.json",
    ]


@pytest.mark.parametrize(
    "content",
    [
        RESULTS,
        "\ufeff" + RESULTS.replace("\n", "\r\n"),
        "\n" + RESULTS.replace("\n", "\n\n") + ",,,,,,\n",
        RESULTS.replace(",", ", ").replace("ImageID", "imageid"),
        "\n".join('"' + line.replace(",", '","') + '","a,b"' for line in RESULTS.split()),
        "\n".join(",".join(line.split(",")[::-1]) for line in RESULTS.split()),
    ],
    ids=["plain", "bom_crlf", "blank_rows", "spaces", "quoted", "reversed_columns"],
)
def test_results_in_any_csv_form(write_directory, content):
    directory = write_directory(FILES | {"results.csv.gz": gzip.compress(content.encode())})
    dataset = load_files(directory, "results.csv.gz")
    assert dataset.image_ids == ["007", "1e5", "7"]
    assert dataset.report().per_class["map"].tolist() == CLASS_APS


def test_rows_of_later_chunks_keep_their_values_and_line_numbers(write_directory, monkeypatch):
    monkeypatch.setattr("arraymetrics.io._lines._CHUNK_LENGTH", 16)
    directory = write_directory(FILES | {"invalid.csv": RESULTS + "7,/m/cat,high,0,1,0,1"})
    assert load_files(directory).report().per_class["map"].tolist() == CLASS_APS
    with pytest.raises(ValueError, match="line 7 has 'high'"):
        load_files(directory, "invalid.csv")


def test_expanded_files_give_the_same_result(write_directory):
    copies = "007,xclick,/m/animal,0.5,1,0,0.25,0\n1e5,xclick,/m/animal,0,1,0,1,1\n"
    files = {"boxes.csv": BOXES + copies, "labels.csv": LABELS + "7,human,/m/cat,0\n"}
    directory = write_directory(FILES | files)
    assert load_files(directory).report().per_class["map"].tolist() == CLASS_APS
    assert load_files(directory, hierarchy=None).report().per_class["map"].tolist() == CLASS_APS[:3]


def test_box_that_equals_a_copy_is_still_copied_in_an_unexpanded_file(write_directory):
    boxes = BOXES + "007,xclick,/m/animal,0.5,1,0,0.25,0\n"
    report = load_files(write_directory(FILES | {"boxes.csv": boxes})).report()
    assert report.per_class["targets"].tolist() == [3, 1, 1, 0]


def test_options_change_what_is_evaluated(write_directory):
    directory = write_directory(FILES)
    assert load_files(directory, images=["007.jpg"]).report().per_class["map"][1] == 1
    assert load_files(directory, labels=None).report().per_class["map"][2] == 0.5
    coco_report = load_files(directory).report(protocol="coco", area_ranges={})
    assert coco_report.per_class["targets"].tolist() == [1, 1, 0, 0]  # a group is a crowd
    with pytest.raises(ValueError, match="rules of LVIS need"):
        load_files(directory).report(protocol="lvis")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("results.csv", RESULTS + "\n7,/m/cat,nan,0,1,0,1", "results.csv, line 8 has 'nan'"),
        ("results.csv", RESULTS + "7,/m/cat,0,5,0,1,0,1", "line 7 has 8 fields"),
        ("results.csv", RESULTS + ",/m/cat,0.5,0,1,0,1", "line 7 has '' in `ImageID`"),
        ("results.csv", BOXES, "results.csv has no columns named `Score`"),
        ("results.csv", "", "an empty file"),
        ("results.csv", "ImageId,PredictionString\n7,/m/cat 1 0 0 1 1", "a Kaggle submission"),
        ("results.csv", RESULTS.replace("/m/", ""), "no `LabelName` in common"),
        ("results.csv", RESULTS.replace(",/m/", ".jpg,/m/"), "no `ImageID` in common"),
        ("boxes.csv", BOXES + "\n7,,/m/cat,1,0,0,1,0", "boxes.csv, line 5 has a box whose `XMin`"),
        ("boxes.csv", BOXES + "7,,/m/cow,0,1,0,1,0", "line 4 has '/m/cow' in `LabelName`"),
        ("boxes.csv", BOXES + "7,,/m/cat,0,1,0,1,2", "line 4 has '2' in `IsGroupOf`"),
        ("labels.csv", LABELS + "7,machine,/m/cat,0.7", "line 4 has '0.7' in `Confidence`"),
        ("labels.csv", BOXES.replace("IsGroupOf", "Confidence"), "labels, not boxes"),
        ("labels.csv", LABELS.replace("/m/", ""), "no label of an evaluated class"),
        ("labels.csv", LABELS.replace("007", "8"), "labels of the same split"),
        ("boxes.csv", BOXES.split()[0], "has no rows"),
        ("hierarchy.json", "{", "cannot be parsed as JSON"),
        ("hierarchy.json", '{"LabelName": "a", "Subcategory": [1]}', "has the entry 1"),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_file_raises(write_directory, name, content, message):
    with pytest.raises(ValueError, match=message):
        load_files(write_directory(FILES | {name: content}))


def test_class_outside_the_hierarchy_warns(write_directory):
    directory = write_directory(FILES | {"results.csv": RESULTS + "7,/m/cow,1,0,1,0,1"})
    with pytest.warns(UserWarning, match="that the hierarchy lacks.*'/m/cow'"):
        assert load_files(directory).report().per_class["map"].tolist() == CLASS_APS


@pytest.mark.parametrize("option", ["--labels", "--hierarchy"])
def test_command_needs_each_file_or_its_refusal(write_directory, run_command, capsys, option):
    arguments = list(map(str, list_arguments(write_directory(FILES))))
    del arguments[arguments.index(option) : arguments.index(option) + 2]
    with pytest.raises(SystemExit):
        main(arguments)
    assert f"{option} --no-{option[2:]} is required" in capsys.readouterr().err
    assert run_command(*arguments, f"--no-{option[2:]}", "--json")["map"] != pytest.approx(2 / 3)


def test_command_prints_display_names_and_compares(write_directory, run_command):
    directory = write_directory(
        FILES | {"other.csv": RESULTS.replace("7,/m/cat,0.9", "7,/m/cat,0")}
    )
    result = run_command(
        *list_arguments(directory),
        *("--class-descriptions", directory / "names.csv", "--compare", directory / "other.csv"),
        *("--per-class", "--errors", "--json"),
    )
    assert result["class_names"] == ["/m/animal", "Cat, domestic", "Dog", "/m/tail"]
    assert (result["map_per_class"], result["other_map_per_class"][1]) == (CLASS_APS, 1)


def test_normalized_boxes_are_drawn_at_the_size_of_the_image(write_directory):
    from arraymetrics.report._detection.gallery.objects import ReportObjects

    objects = ReportObjects(load_files(write_directory(FILES)).report()._evaluation, 0, 0.5)
    canvas = objects.choose_canvas(0, (200, 80))
    assert objects.describe_object("targets", 0, canvas).box.tolist() == [100, 0, 200, 20]


def test_openimages_600_matches_recorded_results(data):
    directory = data / "openimages-600"
    recorded = json.loads((directory / "expected.json").read_text())["results"]
    paths = directory / "boxes.csv.gz", directory / "dt_synthetic.csv.gz"
    labels, hierarchy = directory / "labels_synthetic.csv.gz", directory / "hierarchy.json"
    dataset = load_openimages(*paths, labels=labels, hierarchy=hierarchy)
    unexpanded = load_openimages(*paths, labels=labels, hierarchy=None)
    for name, files in (("challenge", dataset), ("no_hierarchy", unexpanded)):
        report = files.report(diagnostics=False)
        assert report.summary["map"] == pytest.approx(recorded[name]["mAP"], abs=1e-9)
        assert len(files.targets["labels"]) == recorded[name]["boxes"]
    report = dataset.report(diagnostics=False)
    class_aps = dict(zip(report.class_names, report.per_class["map"], strict=True))
    class_aps = {name: ap for name, ap in class_aps.items() if ap >= 0}
    assert class_aps == pytest.approx(recorded["challenge"]["per_class"], abs=1e-9)

    # As arrays, expanded a second time, and with the groups ignored as with a weight of 0.
    preds, target = dataset.to_lists()
    parents = load_openimages_hierarchy(hierarchy, list(dataset.categories))
    np.testing.assert_equal(am.expand_hierarchy(target, parents), target)
    target = [image | {"ignore": image["is_group_of"]} for image in target]
    result = am.mean_average_precision(preds, target, protocol="openimages")
    assert result["map"] == pytest.approx(recorded["challenge_group_of_weight_0"]["mAP"], abs=1e-9)
