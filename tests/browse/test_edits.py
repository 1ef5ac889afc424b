from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bs4 import BeautifulSoup
from numpy.testing import assert_array_equal

import covey

SAME_ORIGIN_HEADERS = {"Origin": "http://localhost"}
EDIT_URLS = ["/save?run=flat", "/merge?run=flat&tick=0,1", "/rename?run=flat&cluster=0", "/delete?run=flat"]


def post_form(client, address, name=""):
    return client.post(address, data={"name": name}, headers=SAME_ORIGIN_HEADERS)


def read_run_files(collection):
    return {path.name: path.read_bytes() for path in collection.runs_directory.glob("*.npz")}


def test_saving_never_replaces_a_run(client, collection):
    assert (
        "already named"
        in client.post("/save?run=tree", data={"name": "flat"}, headers=SAME_ORIGIN_HEADERS).text
    )
    assert (
        client.post("/save?run=flat&tick=2", data={"name": "two"}, headers=SAME_ORIGIN_HEADERS).location
        == "/view?run=two"
    )
    assert covey.load_run(collection, "two").sizes.tolist() == [covey.load_run(collection, "flat").sizes[2]]


@pytest.mark.parametrize("name", ["", "chosen"])
@pytest.mark.parametrize("address", EDIT_URLS[:2])
def test_concurrent_submissions_store_one_run(client, collection, address, name):
    with ThreadPoolExecutor(3) as executor:
        responses = list(executor.map(lambda _: post_form(client, address, name), range(3)))
    (new_name,) = set(collection.runs) - {"flat", "tree"}
    assert {(response.status_code, response.location) for response in responses} == {
        (303, f"/view?run={new_name}")
    }


def test_different_selections_get_different_default_names(client):
    locations = [post_form(client, f"/save?run=flat&tick={cluster}").location for cluster in (0, 1, 1)]
    assert locations == ["/view?run=gathered-1", "/view?run=gathered-1-2", "/view?run=gathered-1-2"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my run", "cannot contain a space"),
        ("a/b", "cannot contain “/”"),
        (".hidden", "cannot start with “.”"),
        ("a" * 81, "Shorten it to 80"),
        ("油" * 70, "Shorten it to 66"),
    ],
)
def test_invalid_name_message_states_the_broken_rule(client, collection, name, message):
    response = post_form(client, "/save?run=flat", name)
    assert response.status_code == 400 and collection.runs == ["flat", "tree"]
    assert message in BeautifulSoup(response.text, "html.parser").select_one("[role=alert]").text


def test_rename_applies_to_the_displayed_level(client, fetch_page, collection, nested_run):
    location = post_form(client, "/rename?run=nested&level=2&cluster=7", "<b>Oil</b>").location
    assert covey.load_run(collection, "nested").custom_names == {2: {7: "<b>Oil</b>"}}
    assert fetch_page(location).select_one(".card [data-name='7']").text == "<b>Oil</b>"
    post_form(client, "/rename?run=nested&level=2&cluster=7")
    assert covey.load_run(collection, "nested").custom_names == {}


def test_merge_applies_to_the_displayed_level(client, collection, nested_run):
    assert post_form(client, "/merge?run=nested&level=2&tick=0-2", "merged").location == "/view?run=merged"
    labels = nested_run.level_labels[2]
    expected = np.where(labels >= 0, np.maximum(labels - 2, 0), labels)
    assert_array_equal(covey.load_run(collection, "merged").labels, expected)


def test_delete_asks_first_and_accepts_a_damaged_run(client, fetch_page, collection):
    (collection.runs_directory / "flat.npz").write_bytes(b"damaged")
    address = fetch_page("/").select_one(".error a")["href"]
    assert fetch_page(address).h1.text == "Delete flat?" and collection.runs == ["flat", "tree"]
    assert [post_form(client, address).location for _ in range(2)] == ["/", "/"]
    assert collection.runs == ["tree"]


def test_edits_need_a_same_origin_post_and_the_token(client, collection):
    original_files = read_run_files(collection)
    for address in EDIT_URLS:
        for origin in (None, "null", "http://localhost:1", "http://example.test"):
            headers = {"Origin": origin} if origin else {}
            assert client.post(address, data={"name": "new"}, headers=headers).status_code == 403
        assert post_form(client.application.test_client(), address, "new").status_code == 403
        assert client.get(f"{address}&name=new").status_code == 200
    assert read_run_files(collection) == original_files
