"""The DOTA reader."""

import json
import re

import pytest

from arraymetrics.io import load_dota
from tests.files.samples import TEXT_VARIANTS, apply_variant

DIAMOND, SQUARE = "20 0 40 20 20 40 0 20", "50 50 60 50 60 60 50 60"
HEADER = "imagesource:GoogleEarth\ngsd:null\nacquisition dates:2017-01-01\n"
LABELS = {"P1.txt": f"{HEADER}{DIAMOND} ship\n{SQUARE} ship 2\n", "P2.txt": HEADER}
RESULTS = {"Task1_ship.txt": f"P1 0.9 {DIAMOND}\n"}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_files_are_parsed(write_directory, variant):
    dataset = load_dota(
        write_directory(apply_variant(variant, LABELS)),
        write_directory(apply_variant(variant, RESULTS)),
    )
    preds, target = dataset.to_lists()
    assert preds[0]["polygons"].tolist() == [[[20, 0], [40, 20], [20, 40], [0, 20]]]
    assert [image["difficult"].tolist() for image in target] == [[False, True], []]
    assert dataset.report().summary["map"] == pytest.approx(1)


def test_later_versions_evaluate_difficult_objects(write_directory, run_command):
    result = run_command(
        "dota", write_directory(LABELS), write_directory(RESULTS), "--json", "--version", "1.5"
    )
    assert (result["protocol"], result["map"]) == ("dota", pytest.approx(6 / 11))
    crane_labels = {"P1.txt": f"{SQUARE} container-crane 1"}
    with pytest.raises(ValueError, match="Pass `version`"):
        load_dota(write_directory(crane_labels), write_directory({"Task1_container-crane.txt": ""}))


# The labels and results, by a fragment of the expected error message.
INVALID_FILES = {
    "P1.txt, line 4 has 8 fields": ({"P1.txt": HEADER + SQUARE}, RESULTS),
    "has 'vehicle' where": ({"P1.txt": f"{SQUARE} small vehicle"}, RESULTS),
    "swapped": (RESULTS, LABELS),
    "the score and 8 coordinates": (LABELS, {"Task2_ship.txt": "P1 0.9 1 1 5 5"}),
    "'P1__1__0___0', which": (LABELS, {"Task1_ship.txt": f"P1__1__0___0 0.9 {SQUARE}"}),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_files_are_rejected(write_directory, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_dota(*map(write_directory, INVALID_FILES[message]))


# The devkit's sort is unstable, and in these classes tied scores affect AP. The values are those of
# dotadevkit 1.3.0 after breaking the ties as this package does: by image, then by line.
AP_OF_CLASSES_WITH_TIES = {
    "1.0": {"large-vehicle": 0.8766289118799828, "small-vehicle": 0.8745742634040506},
    "1.5": {"large-vehicle": 0.8747046349174078, "small-vehicle": 0.879517382469394},
}


@pytest.mark.parametrize("version", AP_OF_CLASSES_WITH_TIES)
def test_ap_matches_the_devkit(data, run_command, version):
    data_directory = data / "dota-4"
    options = "--json", "--per-class", "--version", version
    result = run_command("dota", data_directory / "labelTxt", data_directory / "dets", *options)
    expected = json.loads((data_directory / "expected.json").read_text())[version]["ap11_and_all"]
    actual = dict(zip(result["class_names"], result["map_per_class"], strict=True))
    recorded = {name: ap for name, (ap, _) in expected.items()}
    assert actual == pytest.approx(recorded | AP_OF_CLASSES_WITH_TIES[version], abs=1e-9)
