"""The report in headless Chromium, opened from disk."""

import shutil
from itertools import combinations

import numpy as np
import pytest
from helpers import make_topical_documents
from playwright.sync_api import expect, sync_playwright
from scipy.sparse import random_array, save_npz

import covey

MARKUP = "</script><!--<script><img id=injected src=x>\"'& {{ 7 }}"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    page = browser.new_page(offline=True, reduced_motion="reduce")
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or errors.append(request.url))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The URL and the run of a report with markup in its titles, text, metadata and names."""
    directory = tmp_path_factory.mktemp("report")
    documents = [
        document
        | {"title": f"{document['title']} {MARKUP}", "text": f"{MARKUP} {document['text']}"}
        | {"date": f"2020-{1 + index // 20:02}-01", MARKUP: MARKUP + "ab"[index % 2]}
        for index, document in enumerate(make_topical_documents(200))
    ]
    collection = covey.ingest(documents, directory / "<b id=injected>")
    covey.cluster(collection, k=[4, 12], name="levels")
    covey.rename_cluster(collection, "levels", 0, MARKUP, level=0)
    (path,) = covey.export(collection, "levels", directory / "report.html", text=True)
    return path.as_uri(), covey.load_run(collection, "levels")


def test_keyboard_navigation_survives_back_and_reload(page, report):
    url, run = report
    page.goto(url)
    expect(page.locator(".tile")).to_have_count(4)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#theme-name")).to_have_text(MARKUP)
    expect(page.locator("#theme-name")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    child = run.at_level(1)
    expect(page.locator("#theme-name")).to_have_text(child.cluster_names[0])
    page.reload()
    expect(page.locator("#theme-size")).to_contain_text(f"{child.sizes[0]} documents")
    expect(page.locator("#outline [aria-current]")).to_be_visible()
    page.locator(".trend-plot").press("ArrowRight")
    expect(page.locator(".trend output")).to_contain_text(f"{(child.labels[20:40] == 0).sum()} document")

    page.locator("#examples button").first.press("Enter")
    expect(page.locator("#document-text")).to_contain_text(MARKUP)
    page.keyboard.press("Escape")
    page.wait_for_url(f"{url}#theme=1-0")
    expect(page.locator("#examples button").first).to_be_focused()
    page.go_back()
    expect(page.locator("#theme-name")).to_have_text(MARKUP)
    page.go_back()
    expect(page.locator("#theme-name")).to_have_text("All themes")


def test_map_search_hover_and_zoom(page, report):
    page.goto(report[0])
    expect(page.locator(".map-label")).to_have_count(4)
    page.keyboard.press("/")
    page.keyboard.type("STORY 123")
    page.reload()
    expect(page.locator(".map-status")).to_contain_text("1 matching")
    page.locator(".map-results button").focus()
    marker = page.locator(".map-marker").bounding_box()
    page.locator(".map-results button").blur()
    page.locator("canvas").dispatch_event(
        "pointermove", {"clientX": marker["x"] + 7, "clientY": marker["y"] + 7}
    )
    expect(page.locator(".map-tooltip")).to_contain_text(f"Story 123 {MARKUP}")
    page.locator("canvas").press("Enter")
    expect(page.locator("#document-details")).to_contain_text("D123")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()

    page.locator(".map-label").first.click()
    expect(page.locator("#breadcrumbs a")).to_have_count(1)
    child_names = report[1].at_level(1).cluster_names
    expect(page.locator(".map-label").and_(page.get_by_title(MARKUP))).to_have_count(0)
    assert page.locator(".map-label").first.text_content() in child_names


@pytest.mark.parametrize("fragment", ["", "#theme=0-0", "#theme=1-0&document=3", "#theme=9-x&document=-1"])
def test_markup_stays_text_and_the_page_fits_a_narrow_window(page, report, fragment):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto(report[0] + fragment)
    expect(page.locator("#breakdown")).to_contain_text(MARKUP)
    expect(page.locator("h1")).to_have_text("<b id=injected>")
    assert page.locator("#injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_treemap_areas_are_proportional_and_disjoint(page, report):
    page.goto(report[0])
    sizes = np.sort(np.random.default_rng(0).zipf(1.5, 40))[::-1]
    boxes = page.evaluate("sizes => covey.computeTreemap(sizes, 300, 200)", sizes.tolist())
    assert [box["width"] * box["height"] for box in boxes] == pytest.approx(60_000 * sizes / sizes.sum())
    corners = np.array([[box["left"], box["top"], box["width"], box["height"]] for box in boxes])
    corners[:, 2:] += corners[:, :2]
    assert (corners[:, 2:] <= [300.001, 200.001]).all()
    for first, second in combinations(corners, 2):
        assert (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).min() < 1e-6


@pytest.mark.parametrize("kind", ["one document", "three documents", "flat", "no text"])
def test_minimal_inputs_have_a_working_page(page, tmp_path, kind):
    save_npz(tmp_path / "counts.npz", (random_array((40, 30), density=0.3, rng=0) > 0).astype(int).tocsr())
    sources = {
        "one document": ["apple pie"],
        "three documents": ["apple pie", "apple tart", "steel bridge"],
        "flat": [document["text"] for document in make_topical_documents(40)],
        "no text": tmp_path / "counts.npz",
    }[kind]
    path = covey.write_report(sources, tmp_path / "report.html", k=4 if kind == "flat" else None)
    page.goto(path.as_uri())
    expect(page.locator(".map-label").first).to_be_visible()
    expect(page.locator("#trend")).to_be_hidden()
    expect(page.locator("#breakdown")).to_be_hidden()
    page.locator(".tile").first.click()
    expect(page.locator("#terms li").first).to_be_visible()
    page.locator("#examples button").first.click()
    expect(page.locator("#document-title")).not_to_be_empty()
