"""No output of any subcommand overwrites an input."""

import os

import pytest

from arraymetrics.cli import COMMANDS, main

LABEL = "0 0.5 0.5 0.2 0.4\n"
REQUIRED_OPTIONS = {
    "openimages": ["--no-labels", "--no-hierarchy"],
    "semantic": ["--num-classes", "2"],
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_a_file_in_an_input_directory_is_not_overwritten(command, link, tmp_path, capsys):
    output = label_path = tmp_path / "labels" / "train" / "a.txt"
    label_path.parent.mkdir(parents=True)
    label_path.write_text(LABEL)
    if link:
        link(label_path, output := tmp_path / "page.html")
    arguments = [command, str(tmp_path / "labels"), "missing", *REQUIRED_OPTIONS.get(command, [])]
    assert main([*arguments, "--html", str(output)]) == 1
    assert "--html would overwrite it" in capsys.readouterr().err
    assert label_path.read_text() == LABEL


@pytest.mark.parametrize("linked_name", ["store", "store/a.txt"])
def test_a_file_that_an_input_directory_links_to_is_not_overwritten(linked_name, tmp_path, capsys):
    labels, output = tmp_path / "labels", tmp_path / "store" / "a.txt"
    labels.mkdir()
    output.parent.mkdir()
    output.write_text(LABEL)
    (labels / "cycle").symlink_to(labels)
    (labels / "link.txt").symlink_to(tmp_path / linked_name)
    assert main(["yolo", "missing", "x", "--compare", str(labels), "--matches", str(output)]) == 1
    assert "--matches would overwrite it" in capsys.readouterr().err


def test_an_earlier_output_in_an_input_directory_is_replaced(write_directory, run_command):
    labels = write_directory({"a.txt": LABEL})
    results = write_directory({"a.txt": LABEL.strip() + " 0.9", "matches.csv": "earlier"})
    run_command("yolo", labels, results, "--matches", results / "matches.csv")
    assert (results / "matches.csv").read_text("utf-8-sig").startswith("side,")


def test_two_outputs_do_not_share_a_file(tmp_path, capsys):
    output = str(tmp_path / "output")
    assert main(["voc", "missing", "missing", "--matches", output, "--html", output]) == 1
    assert "--html and --matches both name" in capsys.readouterr().err
