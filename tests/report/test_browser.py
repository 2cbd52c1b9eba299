"""The HTML page in Chromium."""

import shutil

import numpy as np
import pytest

import arraymetrics as am
from tests.detection.factories import make_preds, make_targets

pytestmark = pytest.mark.browser

CHROMIUM_ARGUMENTS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
CAT, DOG = "</script><b>cat", "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    paths = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    executable = next(paths, None)
    assert executable, "Chromium is not on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=CHROMIUM_ARGUMENTS)
        yield browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
        browser.close()


def test_one_click_leads_to_the_objects(page, tmp_path):
    from playwright.sync_api import expect

    boxes = [[10, 10, 60, 60], [80, 10, 130, 60], [10, 70, 40, 95]]
    report = am.detection_report(
        [make_preds(boxes[:2], [0.8, 0.9], [0, 0])],
        [make_targets(boxes, [0, 1, 1])],
        class_names=[CAT, DOG],
        image_ids=["<i>.png"],
    )
    path, problems = tmp_path / "page.html", []
    report.save_html(path, images=lambda _: np.zeros((100, 150), np.uint8))
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda request: request.url[:5] in ("file:", "data:") or problems.append(request)
    )
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    dialog, confused_tags = page.locator("dialog").last, [f"FN {DOG}", f"FP {CAT} 0.90"]

    for link, tags in [
        (page.get_by_role("link", name="classification"), confused_tags),
        (page.get_by_role("link", name="missed"), [f"FN {DOG}"]),
        (page.get_by_title(f"{DOG} → {CAT}: 1"), confused_tags),
        (page.get_by_role("link", name=CAT), [*confused_tags, f"GT {CAT}", f"TP {CAT} 0.80"]),
    ]:
        link.click()
        expect(dialog.locator(".tag")).to_have_text(tags)
        page.keyboard.press("Escape")
        expect(dialog).to_have_count(0)

    page.locator(".full .card").click()
    expect(dialog.locator("h2")).to_have_text("<i>.png")
    expect(dialog.locator("svg image")).to_be_visible()
    dialog.locator("tbody tr").first.hover()
    expect(dialog.locator(".tag.selected")).to_have_text(f"FP {CAT} 0.90")
    dialog.get_by_label("FP: false positive").uncheck()
    expect(page.locator("[data-outcome=fp]:visible")).to_have_count(0)
    assert not problems


def test_segmentation_panels_fit_a_phone_and_keep_names_as_text(page, tmp_path):
    target = np.repeat([[[0, 1]]], 2, axis=1)
    report = am.semantic_report(target * 0, target, 2, class_names=[CAT, DOG])
    path, problems = tmp_path / "page.html", []
    report.save_html(path)
    page.on("console", lambda message: problems.append(message.text))
    page.goto(path.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    row = page.locator(".panel-row").first
    assert row.locator("figure").first.locator("span").all_inner_texts() == [DOG, CAT]
    assert row.locator("img").evaluate_all("list => list.map(x => x.naturalWidth)") == [440] * 3
    assert not problems
