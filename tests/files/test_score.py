"""The option --score, in the subcommands for detection and text spotting."""

import csv
from pathlib import Path

import pytest

from arraymetrics.cli import main

BOX, OTHER_BOX, QUAD = "0.2 0.2 0.1 0.1", "0.7 0.7 0.1 0.1", "0,0,10,0,10,10,0,10"
FILES = {
    "labels/a.txt": f"0 {BOX}\n1 {BOX}\n",
    "labels/b.txt": f"0 {BOX}\n",
    "labels/classes.txt": "cat\ndog\n",
    "old/a.txt": f"0 {BOX} 0.9\n1 {BOX} 0.4\n1 {OTHER_BOX} 0.5\n",
    "old/b.txt": f"0 {BOX} 0.7\n",
    "new/a.txt": f"0 {BOX} 0.9\n1 {BOX} 0.6\n",
    "new/b.txt": f"0 {BOX} 0.7\n",
    "gt/gt_img_1.txt": f"{QUAD},word\n",
    "scored/res_img_1.txt": f"{QUAD},0.5,word\n20,0,30,0,30,10,20,10,0.25,word\n",
    "unscored/res_img_1.txt": f"{QUAD},word\n",
}


@pytest.fixture(autouse=True)
def enter_input_directory(write_directory, monkeypatch):
    monkeypatch.chdir(write_directory(FILES))


def test_score_adds_the_operating_point_and_keeps_the_summary(run_command):
    arguments = "yolo", "labels", "old", "--per-class"
    values = run_command(*arguments, "--json", "--score", 0.5)
    assert run_command(*arguments, "--json").items() <= values.items()
    assert [values[key] for key in ("score", "tp", "fp", "fn", "fppi")] == [0.5, 2, 1, 1, 0.5]
    assert values["recall_per_class"] == [1, 0]
    assert run_command(*arguments, "--score", 0.5).endswith(
        "             TP  FP  FN  precision  recall     F1  FP per image\n"
        "all classes   2   1   1      0.667   0.667  0.667         0.500\n"
        "  cat         2   0   0      1.000   1.000  1.000         0.000\n"
        "  dog         0   1   1      0.000   0.000  0.000         0.500\n"
    )


def test_score_applies_to_the_comparison_the_matches_and_the_page(run_command):
    line = "yolo labels old --compare new --score 0.5 --json --matches matches.csv --html page.html"
    values = run_command(*line.split())
    assert (values["other_recall"], values["fixed_count"]) == (1, 1)
    rows = csv.DictReader(Path("matches.csv").read_text("utf-8").splitlines())
    assert [row["outcome"] for row in rows].count("low_score") == 1
    page = Path("page.html").read_text("utf-8")
    assert "lowest F1 from a score of 0.5," in page
    assert "Reliability diagram" in page
    assert "Possibly missing labels" in page


@pytest.mark.parametrize(("score", "status"), [("0.7", 0), ("0.5", 3)])
def test_gates_apply_at_the_score(score, status):
    assert main(f"yolo labels old --score {score} --fail-under precision=0.9".split()) == status


@pytest.mark.parametrize("score", ["nan", "high"])
def test_an_invalid_score_is_a_usage_error(score, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["yolo", "labels", "old", "--score", score])
    assert "expected a finite number" in capsys.readouterr().err


def test_icdar_drops_the_results_below_the_score(run_command, capsys):
    assert run_command("icdar", "gt", "scored", "--json")["precision"] == 0.5
    assert run_command("icdar", "gt", "scored", "--json", "--score", 0.5)["e2e_hmean"] == 1
    assert main(["icdar", "gt", "unscored", "--score", "0.5"]) == 1
    assert "--score requires scores" in capsys.readouterr().err
