"""The VOC reader."""

import gzip
import json
import re
from collections import defaultdict

import pytest

from arraymetrics.io import load_voc
from tests.files.samples import (
    TEXT_VARIANTS,
    apply_variant,
    make_text_files,
    make_voc_object,
    make_voc_xml,
    write_zip,
)

BOX = (10, 20, 50, 80)
HEAD_PART = make_voc_object("head", (12, 22, 20, 30), None, tag="part")
LABELS = {
    "a 1.xml": make_voc_xml(
        make_voc_object(" dog\n", BOX, None, HEAD_PART), make_voc_object("hot_dog", BOX, 1)
    ),
    "b.xml": make_voc_xml(make_voc_object("hot_dog", BOX)),
    "c.xml": make_voc_xml(),
}
RESULTS = {
    "comp4_det_test_dog.txt": "c 0.9 1 1 9 9\na 1 0.8 10 20 50 80\n",
    "comp4_det_test_hot_dog.txt": "a 1\t0.9 10 20 50 80\nimages\\b.jpg 0.5 10 20 50 80.0\n",
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_files_are_parsed(write_directory, variant):
    dataset = load_voc(
        write_directory(apply_variant(variant, LABELS)),
        write_directory(apply_variant(variant, RESULTS)),
    )
    assert (dataset.image_ids, dataset.categories) == (["a 1", "b", "c"], {0: "dog", 1: "hot_dog"})
    preds, target = dataset.to_lists()
    assert target[0]["boxes"].tolist() == [[*BOX], [*BOX]]
    assert target[0]["difficult"].tolist() == [False, True]
    assert [image["scores"].tolist() for image in preds] == [[0.8, 0.9], [0.5], [0.9]]
    assert dataset.report().per_class["map"].tolist() == [0.5, 1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"protocol": "lvis"}, "neg_category_ids"), ({"box_format": "xywh"}, "does not apply")],
)
def test_inapplicable_settings_are_rejected(write_directory, settings, message):
    with pytest.raises(ValueError, match=message):
        load_voc(write_directory(LABELS), write_directory(RESULTS)).report(**settings)


def test_command_reports_the_protocol(write_directory, run_command, tmp_path):
    paths = write_directory(LABELS), write_zip(tmp_path / "results.zip", RESULTS)
    assert "VOC" in run_command("voc", *paths).splitlines()[0]
    result = run_command("voc", *paths, "--json", "--protocol", "voc07")
    assert (result["protocol"], result["map"]) == ("voc07", pytest.approx(0.75))


def test_image_list_selects_images(write_directory, run_command):
    image_list = write_directory({"test.txt": "b\r\na 1\r\n"}) / "test.txt"
    paths = write_directory(LABELS), write_directory(RESULTS)
    assert run_command("voc", *paths, "--json", "--images", image_list)["map"] == 1
    with pytest.raises(ValueError, match="no file for the listed images 'd'"):
        load_voc(*paths, images=["b", "d"])


def test_class_without_a_results_file_warns(write_directory):
    results = {"dog.txt": "", "pizza.txt": "b 1 1 1 2 2"}
    with pytest.warns(UserWarning, match="no file for 'hot_dog'.*files for 'pizza'"):
        load_voc(write_directory(LABELS), write_directory(results))


@pytest.mark.parametrize("prefix", ["comp4_det_test_", ""])
def test_darknet_log_is_not_a_results_file(write_directory, prefix):
    results = {name.replace("comp4_det_test_", prefix): text for name, text in RESULTS.items()}
    results["results.txt"] = "Total Detection Time: 3 Seconds"
    dataset = load_voc(write_directory(LABELS), write_directory(results))
    assert dataset.report().per_class["map"].tolist() == [0.5, 1]


def test_image_and_class_names_are_compared_in_nfc(write_directory):
    composed, decomposed = "caf\u00e9", "cafe\u0301"
    for first, second in (composed, decomposed), (decomposed, composed):
        labels = {f"{first}.XML": make_voc_xml(make_voc_object(first, BOX))}
        results = {f"{second}.txt": f" C:\\images\\{second}.JPG 0.9 10 20 50 80"}
        dataset = load_voc(write_directory(labels), write_directory(results))
        assert (dataset.image_ids, dataset.report().summary["map"]) == ([composed], 1)


def test_results_for_one_split_require_the_image_list(write_directory):
    files = {f"Annotations/{name}": text for name, text in LABELS.items()}
    root = write_directory(files | {"ImageSets/Main/test.txt": "b\n", "ImageSets/Main/val.txt": ""})
    results = write_directory({"hot_dog.txt": "b 0.5 10 20 50 80", "dog.txt": ""})
    with pytest.raises(ValueError, match=r"only the images in .*test\.txt"):
        load_voc(root / "Annotations", results)
    dataset = load_voc(root / "Annotations", results, images=root / "ImageSets/Main/test.txt")
    assert dataset.report().summary["map"] == 1
    assert len(load_voc(root / "Annotations", write_directory(RESULTS)).image_ids) == 3


ENTITY_DECLARATIONS = '<!DOCTYPE annotation [<!ENTITY a "dog"><!ENTITY b "&a;&a;">]>'
# The invalid content, by a fragment of the expected error message.
INVALID_XML = {
    "b.xml declares XML entities": ENTITY_DECLARATIONS + make_voc_xml(make_voc_object("&b;", BOX)),
    "b.xml cannot be parsed as XML: no element found: line 3": LABELS["b.xml"][:-14],
    "cannot be parsed as XML: unknown encoding": '<?xml version="1.0" encoding="ansi"?><a/>',
    "has the root element <annotations>": "<annotations/>",
    "b.xml, object 2 has no <name>": make_voc_xml(
        make_voc_object("dog", BOX), make_voc_object("", BOX)
    ),
    "has no <bndbox>": make_voc_xml(f"<object><name>dog</name>{HEAD_PART}</object>"),
    "has no <ymax>": make_voc_xml(make_voc_object("dog", BOX[:3])),
    "has '1,5' in <xmin>": make_voc_xml(make_voc_object("dog", ("1,5", 2, 3, 4))),
    "minimum exceeds its maximum": make_voc_xml(make_voc_object("dog", BOX[::-1])),
    "has 'maybe' in <difficult>": make_voc_xml(make_voc_object("dog", BOX, "maybe")),
}
INVALID_RESULTS = {
    "dog.txt, line 2 has 5 fields": {"dog.txt": "\nb 1 2 3 4"},
    "line 1 has 7 fields": {"dog.txt": "b 1 0.5 1 2 3 4"},
    "has '0,5' where a finite number is expected; the decimal": {"dog.txt": "b 0,5 1 2 3 4"},
    "has 'nan' where": {"dog.txt": "b 0.5 1 nan 3 4"},
    "line 1 refers to the image 'd', which has no label file": {"dog.txt": "d 0.5 1 2 3 4"},
    "Expected a file for each class": {"b.txt": "dog 0.5 1 2 3 4"},
    "have different prefixes": RESULTS | {"comp3_dog.txt": ""},
    "is named after 'Hot dog'": {"dog.txt": "", "Hot dog.txt": ""},
}


@pytest.mark.parametrize("message", INVALID_XML | INVALID_RESULTS)
def test_invalid_files_are_rejected(write_directory, message):
    labels = LABELS | {"b.xml": INVALID_XML.get(message, LABELS["b.xml"])}
    with pytest.raises(ValueError, match=re.escape(message)):
        load_voc(write_directory(labels), write_directory(INVALID_RESULTS.get(message, RESULTS)))


def test_voc2007_ap_matches_the_devkit(data, write_directory):
    data_directory = data / "voc2007-yolov2"
    ground_truth = json.loads(gzip.decompress((data_directory / "gt.json.gz").read_bytes()))
    objects = defaultdict(list)
    for image, name, *box, difficult in ground_truth["objects"]:
        objects[image].append(make_voc_object(name, box, difficult))
    labels = {f"{image}.xml": make_voc_xml(*objects[image]) for image in ground_truth["images"]}
    lines = gzip.decompress((data_directory / "dt.txt.gz").read_bytes()).decode().splitlines()
    rows = (line.split(" ", 1) for line in lines)
    results = make_text_files((f"comp4_det_test_{name}.txt", rest) for name, rest in rows)
    with pytest.warns(UserWarning, match="no file for 'person'"):
        dataset = load_voc(write_directory(labels), write_directory(results))
    expected = json.loads((data_directory / "expected_voc.json").read_text())
    # The recorded all-point APs come from an unstable sort, which reorders equal scores.
    for protocol, key, tolerance in ("voc07", "ap11", 1e-9), ("voc", "ap_all", 2e-6):
        report = dataset.report(protocol=protocol)
        actual = dict(zip(report.class_names, report.per_class["map"], strict=True))
        assert actual == pytest.approx(expected[key], abs=tolerance)


def test_inverted_box_warning_gives_the_coordinate_order(write_directory):
    dataset = load_voc(
        write_directory(LABELS),
        write_directory(RESULTS | {"comp4_det_test_dog.txt": "c 0.9 9 9 2 2"}),
    )
    with pytest.warns(UserWarning, match="inverted box.* as xmin, ymin, xmax and ymax.$"):
        dataset.report()
