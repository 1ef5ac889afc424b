"""`covey browse` end to end: the real command, in headless Chromium."""

import csv
import shutil
import socket
import subprocess

import pytest
from helpers import build_covey_command
from playwright.sync_api import expect, sync_playwright

import covey
from covey.browse.authentication import create_redirect_file

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture
def page(collection):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=60_000)  # The first chart or map imports libraries, and may compile kernels.
    command = build_covey_command("browse", collection.path, "--port", 0, "--no-open")
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as playwright,
    ):
        try:
            browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
            printed_address = server.stdout.readline().strip()
            address = printed_address.partition("?token=")[0]
            assert address.startswith("http://127.0.0.1:")
            page = browser.new_page(base_url=address)
            errors = []
            with create_redirect_file(printed_address) as redirect_uri:
                page.goto(redirect_uri, wait_until="commit")
                page.wait_for_url(address)
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", lambda message: errors.append(message.text))
            page.on("request", lambda request: request.url.startswith(address) or errors.append(request.url))
            yield page
            browser.close()
            assert not errors
        finally:
            server.kill()  # A background job inherits an ignored SIGINT.


def test_scatter_and_gather_by_mouse_and_keyboard(page, collection):
    page.goto("/")
    page.get_by_role("link", name="flat", exact=True).click()
    expect(page.locator("#gather")).to_be_disabled()
    page.locator(".tile").first.click()
    for key in ("ArrowRight", "ArrowRight", "Space"):
        page.keyboard.press(key)
    size = sum(sorted(covey.load_run(collection, "flat").sizes)[-2:])
    expect(page.locator("#selection-status")).to_have_text(f"2 clusters, {size} documents")
    page.keyboard.press("g")
    expect(page.locator(".heading")).to_contain_text(f"{size} documents in 12 clusters")
    address = page.url
    cards = page.locator(".card").all_inner_texts()

    page.go_back()
    expect(page.locator(".tile.selected")).to_have_count(2)
    page.go_forward()
    expect(page.locator(".card")).to_have_count(12)
    page.goto(address)
    assert page.locator(".card").all_inner_texts() == cards

    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    with open(download.value.path(), newline="") as file:
        assert len(list(csv.DictReader(file))) == size
    page.get_by_role("button", name="Save as run").click()
    page.get_by_label("Name").fill("saved")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("saved")
    assert covey.load_run(collection, "saved").sizes.sum() == size

    page.goto("/view?run=tree")
    page.get_by_role("link", name="Tree", exact=True).click()
    name = page.locator(".branch b").first.inner_text()
    page.locator(".branch").first.click()
    expect(page.locator("h1")).to_have_text(name)


def test_selection_spans_pages_and_survives_navigation(page, collection):
    covey.import_run(collection, [index % 200 for index in range(len(collection))], name="many")
    page.goto("/view?run=many")
    expect(page.locator(".tile")).to_have_count(200)
    page.get_by_label("All", exact=True).check()
    expect(page.locator("#selection-status")).to_have_text("200 clusters, 242 documents")
    page.get_by_role("button", name="Smaller clusters").click()
    page.locator(".card input").last.uncheck()
    page.reload()
    page.locator(".open").first.click()
    page.locator(".documents a").first.click()
    page.get_by_role("link", name="many", exact=True).click()
    expect(page.locator(".pager")).to_contain_text("Page 2 of 2")
    expect(page.locator("#selection-status")).to_have_text("199 clusters, 241 documents")

    page.keyboard.press("k")
    page.keyboard.type("7\n")
    expect(page.locator(".heading")).to_contain_text("241 documents in 7 clusters")
    page.go_back()
    expect(page.locator(".tile.selected")).to_have_count(199)
    page.goto("/view?run=flat")
    expect(page.locator("#into")).to_have_value("7")


def test_sticky_toolbar_never_covers_the_focus(page):
    page.set_viewport_size({"width": 400, "height": 600})
    page.goto("/view?run=flat")
    page.locator(".open").last.focus()
    for _ in range(18):
        page.keyboard.press("Shift+Tab")
        toolbar = page.locator(".toolbar").bounding_box()
        assert page.locator(".card :focus").bounding_box()["y"] >= toolbar["y"] + toolbar["height"]


def test_levels_and_edits_by_keyboard(page, collection, nested_run):
    page.goto("/view?run=nested&level=0")
    for key in ("ArrowRight", "z"):
        page.keyboard.press(key)
    page.wait_for_url("**parent=*")
    for key in ("ArrowRight", "r"):
        page.keyboard.press(key)
    page.get_by_label("Name").fill('<b id="bold">Oil</b>')
    page.keyboard.press("Enter")
    expect(page.locator(".card h2").first).to_have_text('<b id="bold">Oil</b>')
    page.wait_for_load_state()
    for key in ("a", "m"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Merge").and_(page.locator(".primary")).dblclick()
    expect(page.locator("h1")).to_have_text("nested-merged")
    assert collection.runs == ["flat", "nested", "nested-merged", "tree"]
    page.goto("/")
    page.get_by_role("link", name="Delete nested-merged").click()
    page.get_by_role("button", name="Delete").click()
    expect(page.locator(".card")).to_have_count(3)


def test_filter_trends_and_map_survive_back_and_reload(page):
    page.goto("/trends?run=flat")
    expect(page.locator(".trend-plot")).to_have_count(5)
    expect(page.locator(".overall")).to_contain_text('<b id="bold">')
    page.get_by_label("Field").select_option("place")
    page.get_by_label("Value", exact=True).fill("japan")
    page.keyboard.press("Enter")
    expect(page.locator(".heading")).to_contain_text("80 documents in 4 clusters")
    page.get_by_role("link", name="Map").click()
    expect(page.locator(".map-status")).to_contain_text("80 documents")
    page.locator(".map-label").first.click()
    page.get_by_label("Search the map").fill("story 238")
    page.locator(".map-results button").click()
    expect(page.locator("h1")).to_have_text("Story 238")
    page.go_back()
    page.reload()
    expect(page.locator(".map-results button")).to_have_text("Story 238")
    page.get_by_role("link", name="Documents of").click()
    expect(page.locator("aside .trend-plot")).to_be_visible()


def test_markup_stays_text_and_pages_fit_a_narrow_window(page):
    page.set_viewport_size({"width": 340, "height": 700})
    page.goto("/")
    page.keyboard.press("/")
    page.keyboard.type('"><b id="bold">bold</b>\n')
    page.get_by_role("link", name="=1+1").first.click()
    expect(page.locator(".text")).to_contain_text('<script>document.title = "run"</script>')
    expect(page.locator(".neighbours a")).to_have_count(10)
    for address in (
        page.url,
        "/",
        "/view?run=flat",
        "/view?run=tree&node=-1",
        "/documents?q=topic0word1",
        "/save?run=flat",
        "/trends?run=flat",
        "/documents?run=flat&cluster=0",
        '/view?run=flat&where=place!=<b id="bold">',
    ):
        page.goto(address)
        expect(page.locator(".load-status")).to_have_count(0)
        assert page.locator("#bold").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 340, address


def test_port_in_use_is_reported(collection):
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(covey.InputError, match="another port"),
    ):
        covey.browse(collection, port=listener.getsockname()[1], open=False)
