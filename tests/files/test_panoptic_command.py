"""`arraymetrics panoptic`."""

import json

import numpy as np
import pytest
from PIL import Image

from arraymetrics.cli import main
from tests.panoptic.reference import compute_expected
from tests.panoptic.samples import STUFFS, THINGS, make_images


def write_panoptic_files(path, images):
    path.with_suffix("").mkdir()
    annotations = []
    for index, image in enumerate(images):
        colors = image["segmentation"][:, :, None] >> np.array([0, 8, 16])
        Image.fromarray(colors.astype(np.uint8)).save(path.with_suffix("") / f"{index}.png")
        info = {"file_name": f"{index}.png", "segments_info": image["segments_info"]}
        annotations.append({"image_id": 10 + index, **info})
    categories = [{"id": x, "name": f"={x}", "isthing": int(x in THINGS)} for x in THINGS + STUFFS]
    path.write_text(json.dumps({"annotations": annotations, "categories": categories}))
    return str(path)


@pytest.fixture
def arguments(tmp_path):
    preds, targets = make_images(3)
    paths = [
        write_panoptic_files(tmp_path / f"{name}.json", images)
        for name, images in (("gt", targets), ("dt", preds), ("other", preds))
    ]
    return ["panoptic", *paths[:2], "--compare", paths[2]]


@pytest.mark.parametrize(
    ("name", "results"),
    [("panoptic-deeplab-4", "dt.json"), ("panoptic-coco-val2017-100", "dt_synthetic.json")],
)
def test_the_command_gives_the_reference_values(data, run_command, name, results):
    expected = json.loads((data / name / "expected.json").read_text())["pq"]
    paths = data / name / "gt.json", data / name / results
    actual = run_command("panoptic", *paths, "--json", "--per-class", "--errors")
    for suffix, group in (("", "All"), ("_things", "Things"), ("_stuff", "Stuff")):
        for key in ("pq", "sq", "rq"):
            assert actual[key + suffix] == pytest.approx(expected[group][key], abs=1e-9)
    for label, counts in expected["per_class"].items():
        index = actual["classes"].index(int(label))
        assert all(actual[f"{key}_per_class"][index] == counts[key] for key in ("tp", "fp", "fn"))
    losses = [x for key, x in actual.items() if key.endswith("_loss") and key != "confusion_loss"]
    assert sum(losses) == pytest.approx(1 - actual["pq"])


def test_the_command_prints_and_saves_every_part(arguments, run_command, tmp_path):
    (tmp_path / "other").rename(tmp_path / "moved")
    arguments += ["--other-directory", tmp_path / "moved"]
    values = run_command(*arguments, "--json", "--worst", "3")
    assert values["pq"] == pytest.approx(compute_expected(*make_images(3), THINGS, STUFFS)["pq"])
    assert (values["pq_difference"], sorted(values["worst"])) == (0, [10, 11, 12])
    page, table = tmp_path / "page.html", tmp_path / "segments.csv"
    assert "Types of error" in run_command(
        *arguments, "--errors", "--html", page, "--segment-csv", table
    )
    assert ",'=0," in table.read_text("utf-8-sig")
    assert "FN =0" in page.read_text("utf-8")
    assert main([*map(str, arguments), "--fail-under", "pq_things=0.99"]) == 3
    assert main([*arguments[:3], "--other-directory", str(tmp_path / "moved")]) == 1


@pytest.mark.parametrize("directory", ["gt", "dt", "other"])
def test_no_output_overwrites_a_file_in_an_implicit_directory(
    arguments, directory, tmp_path, capsys
):
    path = tmp_path / directory / "1.png"
    content = path.read_bytes()
    for option in ("--html", "--class-csv"):
        assert main([*arguments, option, str(path)]) == 1
        assert f"{option} would overwrite it" in capsys.readouterr().err
    assert path.read_bytes() == content
