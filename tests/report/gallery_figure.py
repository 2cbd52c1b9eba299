"""Draw the README's figure of the gallery: `python -m tests.report.gallery_figure docs`.

It needs Chromium and scikit-image, whose sample photographs it shows:

- `coffee` is by Rachel Michetti, under CC0.
- `clock` is by Stefan van der Walt, in the public domain.
- `coins` is from the Brooklyn Museum, with no known copyright restrictions.

The predictions are all those of facebook/detr-resnet-50 with a score above 0.2, at a shorter edge
of 480 pixels. The targets are model-labeled: a vision-language model drew them for COCO's classes.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image
from playwright.sync_api import sync_playwright

import arraymetrics as am

CLASS_NAMES = ["clock", "cup", "dining table", "mouse", "oven", "spoon"]
# For each photograph, the class name, the xyxy box and the score of each object.
PREDS = {
    "coffee": [
        ("cup", [171, 20, 411, 286], 0.998),
        ("dining table", [0, 1, 600, 395], 0.993),
        ("spoon", [328, 64, 425, 328], 0.978),
        ("spoon", [196, 226, 266, 311], 0.285),
        ("spoon", [325, 178, 406, 328], 0.238),
    ],
    "clock": [("mouse", [136, 96, 283, 215], 0.448)],
    "coins": [("oven", [0, 0, 384, 303], 0.982)],
}
TARGETS = {
    "coffee": [
        ("cup", [172, 17, 410, 307]),
        ("dining table", [0, 0, 600, 400]),
        ("spoon", [325, 66, 424, 326]),
    ],
    "clock": [("clock", [140, 92, 284, 215])],
    "coins": [],
}

# Keeps only the four errors, which later lists repeat, in one row with the legend below.
ARRANGE_CARDS = """() => {
  const cards = [...document.querySelectorAll("[data-list] .card")];
  const row = createElement("div", "cards", ...cards.slice(0, 4));
  row.style.grid = "auto / auto-flow minmax(0, 1fr)";
  document.body.replaceChildren(row, document.querySelector(".legend"));
  document.body.style.cssText = "margin: 0; padding: 8px 8px 1px; max-width: none";
}"""


def build_columns(objects):
    return {
        "labels": np.array([CLASS_NAMES.index(row[0]) for row in objects], int),
        "boxes": np.array([row[1] for row in objects], float).reshape(-1, 4),
    }


def build_report():
    preds = [
        build_columns(objects) | {"scores": np.array([row[2] for row in objects])}
        for objects in PREDS.values()
    ]
    target = [build_columns(TARGETS[name]) for name in PREDS]
    return am.detection_report(preds, target, class_names=CLASS_NAMES, image_ids=list(PREDS))


def save_screenshot(screenshot_path):
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        page_path = Path(directory, "report.html")
        build_report().save_html(page_path, images=lambda name: getattr(skimage.data, name)())
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 800, "height": 300}, device_scale_factor=1.5)
        page.goto(page_path.as_uri())
        page.evaluate(ARRANGE_CARDS)
        page.locator("body").screenshot(path=screenshot_path)
    screenshot = Image.open(screenshot_path).convert("RGB")
    palette = screenshot.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=8)
    screenshot.quantize(palette=palette).save(screenshot_path, optimize=True)  # with dithering


if __name__ == "__main__":
    save_screenshot(Path(sys.argv[1], "gallery.png"))
