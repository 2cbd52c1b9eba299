"""Each `arraymetrics` command in the manual's shell blocks runs as written, on tiny files."""

import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from arraymetrics.cli import COMMANDS, main
from tests.files.samples import make_voc_object, make_voc_xml, write_zip

ROOT = Path(__file__).parents[2]
IMAGE_NAMES = ("a", "b")
CORNERS = "0 0 8 0 8 8 0 8"


def find_command_lines(page):
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("arraymetrics ")]


COMMAND_LINES = [
    pytest.param(words[1:], id=f"{page.name}-{words[1]}")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for words in find_command_lines(page)
]


def write_file(path, content):
    """Write an array as an image, a string as it is, and any other `content` as JSON."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content.astype(np.uint8)).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def write_image_files(template, content):
    for name in IMAGE_NAMES:
        write_file(template.format(name), content)


def format_image_lines(template):
    return "".join(template.format(name) + "\n" for name in IMAGE_NAMES)


def write_coco_files():
    boxes = [{"image_id": name, "category_id": 1, "bbox": [0, 0, 8, 8]} for name in IMAGE_NAMES]
    dataset = {
        "images": [{"id": name, "file_name": f"{name}.jpg"} for name in IMAGE_NAMES],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": boxes,
    }
    for path in ("gt.json", "instances_val2017.json"):
        write_file(path, dataset)
    for path in ("results.json", "old.json", "new.json"):
        write_file(path, [box | {"score": 0.9} for box in boxes])
    write_image_files("val2017/{}.jpg", np.zeros((8, 8, 3)))


def write_voc_files():
    write_image_files("Annotations/{}.xml", make_voc_xml(make_voc_object("cat", (1, 1, 8, 8))))
    write_file("results/cat.txt", format_image_lines("{} 0.9 1 1 8 8"))
    write_file("ImageSets/Main/test.txt", format_image_lines("{}"))


def write_yolo_files():
    write_image_files("labels/val/{}.txt", "0 0.5 0.5 0.2 0.4")
    write_image_files("runs/detect/val/labels/{}.txt", "0 0.5 0.5 0.2 0.4 0.9")
    write_file("data.yaml", "names: [cat]")


def write_dota_files():
    write_image_files("labelTxt/{}.txt", f"{CORNERS} ship 0")
    write_file("Task1_results/Task1_ship.txt", format_image_lines("{} 0.9 " + CORNERS))


def write_openimages_files():
    for path, columns, values in [
        ("boxes.csv", "XMin,XMax,YMin,YMax,IsGroupOf", "0,1,0,1,0"),
        ("results.csv", "XMin,XMax,YMin,YMax,Score", "0,1,0,1,0.9"),
        ("labels.csv", "Confidence", "1"),
    ]:
        write_file(path, f"ImageID,LabelName,{columns}\n" + format_image_lines("{},cat," + values))
    write_file("hierarchy.json", {"LabelName": "root", "Subcategory": [{"LabelName": "cat"}]})


def write_icdar_files():
    line = CORNERS.replace(" ", ",") + ",exit"
    write_zip(Path("gt.zip"), {"gt_img_1.txt": line})
    write_zip(Path("submit.zip"), {"res_img_1.txt": line})


def write_semantic_files():
    for template in ("labels/{}.png", "predictions/{}.png", "photos/{}.jpg"):
        write_image_files(template, np.eye(8))


def write_panoptic_files():
    segments = [{"id": 1, "category_id": 1, "area": 64}]
    dataset = {
        "annotations": [
            {"image_id": name, "file_name": f"{name}.png", "segments_info": segments}
            for name in IMAGE_NAMES
        ],
        "categories": [{"id": 1, "name": "cat", "isthing": 1}],
    }
    for stem in ("gt", "results"):
        write_file(f"{stem}.json", dataset)
        write_image_files(stem + "/{}.png", np.tile([1, 0, 0], (8, 8, 1)))


def write_text_files():
    for stem in ("references", "hypotheses"):
        write_file(f"{stem}.txt", "the cat sat\ngood night\n")
        write_file(f"{stem}.tsv", format_image_lines("{}\tgood night"))
    for path in ("data/text", "decode/text"):
        write_file(path, format_image_lines("{} good night"))
    for template in ("ground_truth/{}.gt.txt", "tesseract_output/{}.txt"):
        write_image_files(template, "good night")
    write_file("manifest.json", '{"text": "good night", "pred_text": "good night"}\n' * 2)


FILE_WRITERS = {
    "coco": write_coco_files,
    "voc": write_voc_files,
    "yolo": write_yolo_files,
    "dota": write_dota_files,
    "openimages": write_openimages_files,
    "icdar": write_icdar_files,
    "semantic": write_semantic_files,
    "panoptic": write_panoptic_files,
    "text": write_text_files,
}


def test_the_manual_has_an_example_of_every_command():
    assert {case.values[0][0] for case in COMMAND_LINES} == set(COMMANDS)


@pytest.mark.parametrize("arguments", COMMAND_LINES)
def test_a_command_of_the_manual_succeeds(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("arraymetrics.cli._detection._RESAMPLE_COUNT", 20)
    monkeypatch.setattr("arraymetrics.report._detection.sections._MAX_RESAMPLES", 20)
    # A mock of the Open ASR Leaderboard's normalizer, which is in no package.
    monkeypatch.setitem(sys.modules, "normalizer.data_utils", SimpleNamespace(normalizer=str.lower))
    FILE_WRITERS[arguments[0]]()
    status = main(arguments)
    output = capsys.readouterr()
    assert (status, output.err) == (0, "")
    assert output.out
