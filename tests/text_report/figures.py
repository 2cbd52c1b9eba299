"""Takes the screenshot for docs/text.md: `python -m tests.text_report.figures docs`.

It needs Chromium, and reads LibriSpeech's transcripts from the directory ARRAYMETRICS_DATA.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

import arraymetrics as am

# The summary beside the worst texts
SIDE_BY_SIDE_PAGE = """<body style="margin: 0; display: flex">
<iframe src="report.html#section-1" width="750" height="670" style="border: 0"></iframe>
<iframe src="report.html#section-3" width="590" height="670" style="border: 0"></iframe>
"""


def save_screenshot(data_directory, docs_directory):
    lines = (data_directory / "asr-librispeech/test-clean.jsonl").read_text("utf-8").splitlines()
    rows = list(map(json.loads, lines[-500:]))
    ids, preds, targets = ([row[key] for row in rows] for key in ("id", "hyp", "ref"))
    screenshot_path = docs_directory / "text-report.png"
    with tempfile.TemporaryDirectory() as directory:
        am.text_report(preds, targets, ids=ids).save_html(Path(directory, "report.html"))
        page_path = Path(directory, "views.html")
        page_path.write_text(SIDE_BY_SIDE_PAGE, "utf-8")
        options = [
            "--headless",
            "--no-sandbox",
            "--hide-scrollbars",
            f"--user-data-dir={directory}",
        ]
        options += ["--window-size=1340,670", f"--screenshot={screenshot_path}"]
        subprocess.run(["chromium", *options, page_path.as_uri()], check=True, capture_output=True)
    Image.open(screenshot_path).quantize(64, Image.Quantize.FASTOCTREE).save(
        screenshot_path, optimize=True
    )


if __name__ == "__main__":
    save_screenshot(Path(os.environ["ARRAYMETRICS_DATA"]), Path(sys.argv[1]).resolve())
