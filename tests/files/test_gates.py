"""Gates exit with 3 and say what failed. An invalid gate is an error, and never passes."""

import json
import subprocess
import sys

import pytest

from arraymetrics.cli import main

BOX = "0.5 0.5 0.2 0.4"
FILES = {
    "labels/a.txt": f"0 {BOX}\n1 {BOX}\n",
    "labels/b.txt": f"0 {BOX}\n",
    "labels/classes.txt": "cat\ndog=pet\n",
    "good/a.txt": f"0 {BOX} 0.9\n1 {BOX} 0.9\n",
    "good/b.txt": f"0 {BOX} 0.9\n",
    "bad/a.txt": f"0 {BOX} 0.9\n",
    "bad/b.txt": f"0 {BOX} 0.9\n",
    "ref.txt": "the cat sat down\n",
    "hyp.txt": "the bat sat down\n",
}


@pytest.fixture
def run_line(write_directory, monkeypatch, capsys):
    """A function from a command line to the exit status, stdout and stderr."""
    monkeypatch.chdir(write_directory(FILES))
    monkeypatch.setattr("arraymetrics.cli._detection._RESAMPLE_COUNT", 20)

    def run_main(line):
        try:
            status = main(line.split())
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run_main


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        ("bad --fail-under map=0.5", 0, ""),
        ("bad --fail-under map=0.4 --fail-under map=0.6", 3, "map is 0.5 in bad; --fail-under"),
        ("bad --fail-under map_per_class/dog=pet=0.1", 3, "map_per_class/dog=pet is 0 in bad"),
        ("good --compare bad --fail-under map=0.6", 3, "map is 0.5 in bad"),
        ("bad --compare good --max-drop map=0 --max-class-drop 0", 0, ""),
        ("good --compare bad --max-drop map=0.5", 0, ""),
        ("good --compare bad --max-drop map=0.4", 3, "map dropped by 0.5, from 1 to 0.5 in bad"),
        ("good --compare bad --max-class-drop 0.9", 3, "class 'dog=pet' dropped by 1,"),
        ("good --fail-under recall=0.1", 1, "'recall' requires --score"),
        ("good --fail-under mAP=0.1", 1, "unknown key 'mAP'. Use map,"),
        ("good --max-class-drop 0.1", 1, "--max-class-drop requires --compare"),
        ("good --compare bad --max-drop map=5", 2, "a fraction from 0 to 1"),
        ("good --fail-under map=nan", 2, "a fraction from 0 to 1"),
        ("good --fail-under 0.5", 2, "expected KEY=LIMIT"),
    ],
)
def test_detection_gates(run_line, arguments, expected_status, message):
    results, _, options = arguments.partition(" ")
    status, output, messages = run_line(f"yolo labels {results} --protocol coco {options}")
    assert (status, message in messages) == (expected_status, True), messages
    assert ("summary" in output) == (status in (0, 3))


@pytest.mark.parametrize(
    ("arguments", "expected_status", "message"),
    [
        ("hyp.txt --fail-over wer=0.25", 0, ""),
        ("hyp.txt --fail-over wer=0.2", 3, "gate failed: wer is 0.25 in hyp.txt"),
        ("hyp.txt --fail-under accuracy=0.5", 3, "accuracy is 0 in hyp.txt"),
        ("ref.txt --compare hyp.txt --max-rise wer=0.1", 3, "wer rose by 0.25"),
        ("hyp.txt --compare ref.txt --max-rise wer=0 --max-drop accuracy=0", 0, ""),
        ("hyp.txt --fail-under wer=0.1", 1, "use --fail-over, not --fail-under"),
        ("ref.txt --compare hyp.txt --max-drop wer=0.1", 1, "use --max-rise, not --max-drop"),
        ("hyp.txt --ignore-spaces --fail-over wer=0.1", 1, "unknown key 'wer'"),
    ],
)
def test_text_gates(run_line, arguments, expected_status, message):
    status, _, messages = run_line(f"text ref.txt {arguments}")
    assert (status, message in messages) == (expected_status, True), messages


def test_an_undefined_value_is_an_error(run_line, write_directory):
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 5, 5], "area": 25}
    ground_truth = {"images": [{"id": 1}], "categories": [{"id": 1}], "annotations": [annotation]}
    files = {"gt": ground_truth, "results": [annotation | {"score": 1}]}
    directory = write_directory({name: json.dumps(value) for name, value in files.items()})
    line = f"coco {directory}/gt {directory}/results --compare {directory}/results"
    assert run_line(f"{line} --max-drop map_small=0")[0] == 0
    for option in ("--fail-under", "--max-drop"):
        status, _, messages = run_line(f"{line} {option} map_large=0")
        assert (status, "map_large is undefined" in messages) == (1, True)


@pytest.mark.parametrize("arguments", ["bad", "good --compare bad", "bad --compare good"])
def test_a_class_without_predictions_is_named(run_line, arguments):
    assert "no prediction: 'dog=pet'." in run_line(f"yolo labels {arguments}")[1]
    assert "no prediction: 'dog=pet'." in run_line(f"yolo labels {arguments} --json")[2]


def test_one_text_is_compared_without_an_interval(run_line):
    line = "text ref.txt hyp.txt --compare ref.txt"
    assert "An interval needs at least 2 texts" in run_line(f"{line} --html page.html")[1]
    result = json.loads(run_line(f"{line} --json")[1])
    assert (result["wer_difference"], result["wer_difference_low"]) == (-0.25, None)


def test_a_gate_fails_even_if_standard_output_is_closed(write_directory):
    directory = write_directory(FILES)
    arguments = ["text", f"{directory}/ref.txt", f"{directory}/hyp.txt", "--fail-over", "wer=0"]
    command = [sys.executable, "-m", "arraymetrics", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.close()
        assert process.wait() == 3


@pytest.mark.parametrize(("limit", "expected_status"), [("0.5", 0), ("0.6", 3)])
def test_icdar_gate(run_line, write_directory, limit, expected_status):
    word, other_word = "10,10,50,10,50,50,10,50", "60,10,90,10,90,50,60,50"
    ground_truth = write_directory({"gt_img_1.txt": f"{word},cat\n{other_word},dog\n"})
    results = write_directory({"res_img_1.txt": word})
    assert (
        run_line(f"icdar {ground_truth} {results} --fail-under recall={limit}")[0]
        == expected_status
    )
