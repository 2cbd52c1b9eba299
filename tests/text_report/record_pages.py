"""Render a page of two columns, and save Tesseract's outputs for it in `pages/`.

Run `python -m tests.text_report.record_pages`. PAGE output needs Tesseract 5.4 or later on the
PATH; the stored files are from 5.5.3.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

DIRECTORY = Path(__file__).with_name("pages")
COLUMNS = (
    """The ferry leaves the north pier at
seven, and the keeper's light is ex-
tinguished soon after. Smith & Sons
load 14 crates of "best" herring.

Nobody on the quay remembers a
calmer morning than this one.""",
    """On the island the school opens at
nine. Its twelve pupils walk along
the shore, past the café and the
old kiln, whatever the weather.

The last boat returns at 18:45, if
the tide allows it to land.""",
)
OUTPUT_NAMES = {
    "out.txt": "page1.txt",
    "out.xml": "page1.alto.xml",
    "out.hocr": "page1.hocr",
    "out.page.xml": "page1.page.xml",
}


def render_page(path: Path) -> None:
    """Save an image of `COLUMNS`, at a resolution so low that Tesseract makes some errors."""
    from matplotlib.font_manager import findfont
    from PIL import Image, ImageDraw, ImageFont

    image, font = Image.new("L", (1700, 480), 255), ImageFont.truetype(findfont("DejaVu Serif"), 36)
    for left, text in zip((60, 940), COLUMNS, strict=True):
        ImageDraw.Draw(image).multiline_text((left, 60), text, fill=0, font=font, spacing=16)
    image.resize((442, 125)).resize(image.size).save(path)


def record_pages() -> None:
    (DIRECTORY / "page1.gt.txt").write_text("\n\n".join(COLUMNS) + "\n", "utf-8")
    with tempfile.TemporaryDirectory() as directory:
        render_page(Path(directory, "page1.png"))
        command = ["tesseract", "page1.png", "out", "--dpi", "300", "txt", "alto", "hocr", "page"]
        subprocess.run(command, cwd=directory, check=True)
        for output_name, name in OUTPUT_NAMES.items():
            shutil.copy(Path(directory, output_name), DIRECTORY / name)


if __name__ == "__main__":
    record_pages()
