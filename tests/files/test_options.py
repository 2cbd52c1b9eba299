"""The options that the detection subcommands have in common."""

import csv

import pytest

from arraymetrics.cli import _detection, main
from tests.files import test_voc

BOX = "0.5 0.5 0.2 0.4"
LABELS = {"a.txt": f"0 {BOX}\n", "b.txt": f"0 {BOX}\n", "classes.txt": "=<b>1+1"}
PARTIAL_PREDICTIONS = {
    "a.txt": f"0 0.1 0.1 0.1 0.1 0.2\n0 {BOX} 0.9\n",
    "background.txt": f"0 {BOX} 0.1",
}
PERFECT_PREDICTIONS = {"a.txt": f"0 {BOX} 0.9", "b.txt": f"0 {BOX} 0.9"}


@pytest.fixture(autouse=True)
def small_resample_count(monkeypatch):
    monkeypatch.setattr(_detection, "_RESAMPLE_COUNT", 20)


def test_errors_and_compare_options(write_directory, run_command):
    paths = write_directory(LABELS), write_directory(PARTIAL_PREDICTIONS)
    arguments = (
        "yolo",
        *paths,
        "--protocol",
        "coco",
        "--errors",
        "--compare",
        write_directory(PERFECT_PREDICTIONS),
    )
    result = run_command(*arguments, "--json")
    assert (result["missed_count"], result["background_count"]) == (1, 2)
    assert (result["other_map"], result["map_difference"]) == pytest.approx((1, 50 / 101))
    assert result["map_difference_low"] <= result["map_difference"] <= result["map_difference_high"]
    titles = [text.split()[0] for text in run_command(*arguments).split("\n\n")]
    assert titles == ["COCO", "Errors", "The", "AP"]


def test_compare_by_class_and_by_object(write_directory, run_command, tmp_path):
    paths = map(write_directory, (LABELS, PERFECT_PREDICTIONS, PARTIAL_PREDICTIONS))
    labels, old, new = paths
    options = "--protocol", "coco", "--per-class", "--json", "--changes", tmp_path / "changes.csv"
    result = run_command("yolo", labels, old, "--compare", new, *options)
    assert (result["fixed_count"], result["broken_count"]) == (0, 1)
    assert result["other_map_per_class"] == pytest.approx([51 / 101])
    assert result["map_difference_per_class"] == pytest.approx([-50 / 101])
    (row,) = csv.DictReader((tmp_path / "changes.csv").read_text("utf-8-sig").splitlines())
    assert (row["change"], row["image"], row["name"]) == ("broken", "b", "'=<b>1+1")


def test_compared_models_may_predict_different_classes(write_directory, run_command):
    other = write_directory(test_voc.RESULTS | {"comp4_det_test_ant.txt": "b 1 1 1 5 5"})
    paths = write_directory(test_voc.LABELS), write_directory(test_voc.RESULTS)
    assert run_command("voc", *paths, "--compare", other, "--json")["map_difference"] == 0


def test_matches_and_html_options_save_files(write_directory, run_command, tmp_path):
    csv_path, html_path = tmp_path / "a.csv", tmp_path / "a.html"
    paths = write_directory(LABELS), write_directory(PARTIAL_PREDICTIONS)
    run_command(
        "yolo",
        *paths,
        "--matches",
        csv_path,
        "--html",
        html_path,
        "--compare",
        write_directory(PERFECT_PREDICTIONS),
    )
    rows = list(csv.DictReader(csv_path.read_text("utf-8-sig").splitlines()))
    assert {row["name"] for row in rows} == {"'=<b>1+1"}
    matched_indices = {(row["side"][0], row["image"], row["index"]): row["partner"] for row in rows}
    assert (len(rows), matched_indices["p", "a", "1"], matched_indices["t", "a", "0"]) == (
        5,
        "0",
        "1",
    )
    html = html_path.read_text("utf-8")
    assert all(text in html for text in ("=&lt;b&gt;1+1", "Comparison", "Error types"))
    assert str(tmp_path) not in html


@pytest.mark.parametrize(
    ("option", "name", "message"),
    [
        ("--html", "no/a", "not exist"),
        ("--matches", ".", "a directory"),
        ("--matches", "n", "input"),
    ],
)
def test_invalid_output_path_is_rejected_before_reading(
    write_directory, capsys, option, name, message
):
    path = write_directory({"n": "cat"})
    assert (
        main(["yolo", "missing", "missing", "--names", str(path / "n"), option, str(path / name)])
        == 1
    )
    assert message in capsys.readouterr().err
