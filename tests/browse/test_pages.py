import shlex
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner

import covey
from covey.browse import captions, navigation, treemap
from covey.browse.server import create_app, preload_caches
from covey.browse.view_spec import parse_clusters
from covey.cli import covey as covey_command


def test_every_link_type_resolves(fetch_page, nested_run):
    pending_urls = ["/", "/view?q=topic1word2", "/view?q=zebra", "/view?run=tree&node=-1&gather=0,1:3"]
    visited_kinds = set()
    while pending_urls:
        address = pending_urls.pop()
        path, _, arguments = address.partition("?")
        kind = (
            path,
            frozenset(argument.partition("=")[0] for argument in arguments.split("&")),
            "zebra" in address,
        )
        if kind not in visited_kinds and path.startswith("/"):
            visited_kinds.add(kind)
            pending_urls += [anchor["href"] for anchor in fetch_page(address).select("a[href]")]
    assert {kind[0] for kind in visited_kinds} == {
        "/",
        "/view",
        "/gather",
        "/documents",
        "/document",
        "/selection.csv",
        "/map",
        "/trends",
        "/rename",
        "/delete",
    }


def test_paging_lists_each_document_once(fetch_page, collection):
    address = "/documents?run=flat&cluster=1"
    listed_docnos = []
    while address:
        page = fetch_page(address)
        listed_docnos += [small.text.split(" · ")[0] for small in page.select(".documents small")]
        address = next((anchor["href"] for anchor in page.select(".pager a") if anchor.text == "Next"), None)
    labels = covey.load_run(collection, "flat").labels
    assert sorted(listed_docnos) == sorted(
        docno for docno, label in zip(collection.docnos, labels, strict=True) if label == 1
    )


def test_selection_is_preserved_across_pages(fetch_page, monkeypatch):
    monkeypatch.setattr(navigation, "CLUSTERS_PER_PAGE", 3)
    page = fetch_page("/view?run=flat&page=2&tick=0&tick=1&tick=2&tick=3")
    assert len(page.select(".card")) == 1
    values = [field["value"] for field in page.select("[name=tick]:is([checked], [type=hidden])")]
    assert parse_clusters(",".join(values)) == (0, 1, 2, 3)


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("/view?run=absent", 400, "no run is named absent"),
        ("/view?run=../flat", 400, "cannot name a run"),
        ("/view?run=flat&gather=9:12", 400, "no cluster 9"),
        ("/view?run=flat&gather=x", 400, "Pass an integer"),
        ("/view?run=flat&gather=0:1000", 400, "Cannot scatter into 1000"),
        ("/view?run=flat" + "&gather=0:2" * 51, 400, "50 steps"),
        ("/view?run=flat&node=-1", 400, "has no tree"),
        ("/view?run=tree&node=99999", 400, "no documents under"),
        ("/view?run=flat&q=a", 400, "only one"),
        ("/view?run=flat&gather=0-999999999:2", 400, "at most"),
        ("/view?run=flat&gather=0:2:[1]", 400, "JSON array"),
        ("/view?run=flat&level=1", 400, "only level 0"),
        ("/view?run=flat&parent=0", 400, "no parent"),
        ("/view?level=0", 400, "stored run"),
        ("/view?run=flat&where=colour=red", 400, "Remove the last filter"),
        ("/view?run=flat&where=place=mars", 200, "No document satisfies"),
        ("/documents?run=flat&cluster=0&where=place=mars", 200, "No document of this cluster"),
        ("/view?where=place=mars", 400, "satisfies the filters"),
        ("/view?q=topic0word1&where=place=mars", 200, "remove a filter"),
        ("/view?q=U.S.", 200, "“U.S.” consists of the stop words “u” and “s”"),
        ("/view?q=the+aardvark+%3F", 200, "is a stop word; “aardvark” is not in this collection; “?” has no"),
        ("/view?q=the+topic0word1", 200, "“the” is a stop word."),
        ("/view?q=", 200, "Nothing matches"),
        ("/merge?run=flat&tick=1", 400, "two or more"),
        ("/rename?q=zebra&cluster=0", 400, "Save this view as a run"),
        ("/delete?run=absent", 400, "no run is named"),
        ("/document?id=D1", 200, "1987-01-02"),
        ("/gather?run=flat", 400, "No cluster is selected"),
        ("/documents?run=flat&cluster=0&page=99", 404, "no page 99"),
        ("/document?id=absent", 404, "no document"),
        ("/absent", 404, "Not Found"),
        ("/view?q=the", 200, "Nothing matches"),
        ("/view?q=zebra", 200, "1 document in 1 cluster"),
        ("/document?id=empty", 200, "has no text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_empty_and_error_states(fetch_page, address, status, message):
    assert message in fetch_page(address, status).main.text


def test_home_page_reflects_appends_and_damaged_runs(fetch_page, collection):
    (collection.runs_directory / "flat.npz").write_bytes(b"PK\x03\x04 damaged")
    covey.ingest([{"id": "new", "text": "topic1word1"}], collection.path, append=True)
    home = fetch_page("/").main.text
    assert "244 documents" in home and "flat.npz: damaged" in home and "Browse the tree" in home


@pytest.mark.parametrize("host", ["example.test", "localhost.example.test:8765", "127.0.0.1.example.test"])
def test_untrusted_host_is_rejected(client, host):
    for address in ("/", "/static/style.css", "/absent"):
        response = client.get(address, headers={"Host": host})
        assert response.status_code == 400 and "stories" not in response.text


def test_cross_site_get_requires_navigation(client):
    for mode, status in (("navigate", 200), ("no-cors", 403)):
        assert (
            client.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": mode}).status_code
            == status
        )


def get_breadcrumbs(page):
    return {anchor.text: anchor["href"] for anchor in page.select(".breadcrumbs a")[1:]}


def get_card_sizes(page):
    return {
        int(card["data-cluster"]): int(card.select_one(".open").text.split()[0])
        for card in page.select(".card")
    }


def count_labels(labels):
    return dict(zip(*np.unique(labels[labels >= 0], return_counts=True), strict=True))


def test_breadcrumb_restores_the_selection_page_and_cluster_count(fetch_page, collection, monkeypatch):
    monkeypatch.setattr(navigation, "CLUSTERS_PER_PAGE", 2)
    smallest = np.argsort(-covey.load_run(collection, "flat").sizes, kind="stable")[-1]
    page = fetch_page(get_breadcrumbs(fetch_page(f"/gather?run=flat&tick={smallest}&into=5"))["flat"])
    assert "Page 2 of 2" in page.text and page.select_one("#into")["value"] == "5"
    assert [checkbox["value"] for checkbox in page.select("[name=tick][checked]")] == [str(smallest)]


@pytest.mark.parametrize("address", ["/documents?q=topic0word1", "/documents?run=flat&cluster=0"])
def test_breadcrumb_of_a_document_restores_its_list(fetch_page, address):
    document_url = fetch_page(f"{address}&page=2").select_one(".documents a")["href"]
    assert list(get_breadcrumbs(fetch_page(document_url)).values())[-1] == f"{address}&page=2"


def test_treemap_covers_every_page(fetch_page, monkeypatch):
    monkeypatch.setattr(navigation, "CLUSTERS_PER_PAGE", 3)
    assert len(fetch_page("/view?run=flat&page=2").select(".tile[data-cluster]")) == 4
    monkeypatch.setattr(treemap, "MAX_TILES", 2)
    page = fetch_page("/view?run=flat")
    assert page.select_one(".remainder b").text == "2 smaller clusters"
    assert sum(int(size.text) for size in page.select(".tile small")) == 242


def test_tree_shows_its_outliers_and_names_its_breadcrumbs(fetch_page):
    page = fetch_page("/view?run=tree&node=-1&k=4")
    assert "Outliers" in page.select_one(".dendrogram .outliers").text
    assert sum(int(size.text) for size in page.select(".dendrogram .size")) == 242
    branch = page.select_one(".branch")
    name = branch.select_one("[data-name]").text
    assert "topic" in name and list(get_breadcrumbs(fetch_page(branch["href"]))) == ["tree", "Tree", name]


def test_cluster_count_is_preserved_and_can_be_changed(fetch_page):
    page = fetch_page("/view?run=flat&gather=0,1:5")
    assert page.select_one("#into")["value"] == page.select_one("[role=search] [name=k]")["value"] == "5"
    assert len(fetch_page("/gather?run=flat&gather=0,1:5&tick=0").select(".card")) == 5
    assert len(fetch_page("/rescatter?run=flat&gather=0,1:5&into=3").select(".card")) == 3


def test_levels_descend_to_the_children_of_a_cluster(fetch_page, nested_run):
    page = fetch_page("/view?run=nested&level=0")
    names = []
    for level in (1, 2):
        card = page.select(".card")[-1]
        parent = int(card["data-cluster"])
        names.append(nested_run.at_level(level - 1).cluster_names[parent])
        expected = count_labels(nested_run.level_labels[level][nested_run.level_labels[level - 1] == parent])
        assert card.select_one(".children").text.split()[0] == str(len(expected))
        page = fetch_page(card.select_one(".children")["href"])
        assert get_card_sizes(page) == expected
        assert list(get_breadcrumbs(page)) == ["nested", *names]
    assert not page.select(".children")


def test_filter_restricts_cards_charts_and_map(fetch_page, client, collection):
    labels = covey.load_run(collection, "flat").labels
    positions = [index for index in range(80, 240) if index % 3 == 1]
    expected = count_labels(labels[positions])
    response = client.get(
        f"/filter?run=flat&where=place=japan&field=date&operator={quote('>=')}&value=1987-03"
    )
    query = urlsplit(response.location).query
    assert parse_qs(query)["where"] == ["place=japan", "date>=1987-03"]
    assert get_card_sizes(fetch_page(response.location)) == expected
    assert client.get(f"/map.json?{query}").json["positions"] == positions
    charts = client.get(f"/charts.json?{query}&clusters=0-3").json["clusters"]
    assert {int(cluster): sum(entry["periods"]) for cluster, entry in charts.items()} == expected
    assert client.get("/values.json?field=date").json == [f"1987-0{month}" for month in range(1, 7)]


def test_charts_keep_cluster_numbers_when_a_filter_empties_some(client, collection):
    labels = covey.load_run(collection, "flat").labels
    for topic in range(4):
        expected = count_labels(labels[topic:240:4])
        charts = client.get(f"/charts.json?run=flat&where=label=topic{topic}&clusters=0-3").json["clusters"]
        assert {int(cluster): entry["size"] for cluster, entry in charts.items()} == expected


def test_large_view_defers_automatic_names(fetch_page, client, collection, monkeypatch):
    monkeypatch.setattr(captions, "_MAX_INLINE_WORD_COUNT", 0)
    run = covey.rename_cluster(collection, "flat", 2, "Custom")
    page = fetch_page("/view?run=flat")
    assert page.select_one(".card [data-name='2']").text == "Custom"
    data = client.get(page.main["data-captions-url"] + "&clusters=0-3").json
    assert [data[str(cluster)]["name"] for cluster in range(4)] == run.cluster_names
    assert not fetch_page("/view?run=flat").main.has_attr("data-captions-url")


@pytest.mark.parametrize("texts", [["one lonely text"], ["same words"] * 3, ["", "the"]])
def test_tiny_collections(tmp_path, texts):
    documents = [{"id": f"D{index}", "text": text} for index, text in enumerate(texts)]
    collection = covey.ingest(documents, tmp_path / "it's tiny")
    app = create_app(covey.ScatterGather(collection))
    preload_caches(app)
    client = app.test_client()
    home = BeautifulSoup(client.get("/", query_string={"token": app.config["TOKEN"]}).text, "html.parser")
    assert "No runs yet" in home.text
    if texts[0]:
        assert f"{len(texts)} document" in client.get("/view").text
        assert len(client.get("/map.json").json["x"]) == len(texts)
        result = CliRunner().invoke(covey_command, shlex.split(home.code.text)[1:])
        assert result.exit_code == 0 and len(collection.runs) == 1, result.output
    else:
        assert "nothing to scatter" in client.get("/view").text and home.code is None
    hits = covey.search(collection, "lonely words", model="clusters", feedback=True).hits()
    assert [hit["title"] for hit in hits] == (texts if texts[0] else [])
