import queue
import stat
import webbrowser
from pathlib import Path
from types import SimpleNamespace

import pytest

import covey
from covey.browse import server


def create_app(collection):
    return server.create_app(covey.ScatterGather(collection))


def get_cookie(app):
    client = app.test_client()
    assert client.get("/", query_string={"token": app.config["TOKEN"]}).status_code == 200
    return client.get_cookie(app.config["SESSION_COOKIE_NAME"])


def get_status_with_cookie(app, cookie):
    client = app.test_client()
    client.set_cookie(app.config["SESSION_COOKIE_NAME"], cookie.value)
    return client.get("/view?run=flat").status_code


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=é"])
def test_every_route_needs_the_token(collection, query):
    client = create_app(collection).test_client()
    for path in ("/", "/view", "/documents", "/document", "/selection.csv", "/static/style.css", "/absent"):
        response = client.get(path + query)
        assert response.status_code == 403 and "stories" not in response.text
    response = client.post("/save?run=flat", data={"name": "new"}, headers={"Origin": "http://localhost"})
    assert response.status_code == 403 and collection.runs == ["flat", "tree"]


def test_navigation_drops_the_token_from_the_address(collection):
    app = create_app(collection)
    address = f"/view?run=flat&tick=0&token={app.config['TOKEN']}&tick=1"
    response = app.test_client().get(address, headers={"Sec-Fetch-Mode": "navigate"})
    assert response.location == "/view?run=flat&tick=0&tick=1"


def test_cookie_survives_a_restart_and_opens_no_other_collection(collection, tmp_path, state_directory):
    cookie = get_cookie(first_app := create_app(collection))
    assert cookie.http_only and cookie.expires
    assert stat.S_IMODE((state_directory / "covey/browse-key").stat().st_mode) == 0o600
    assert get_status_with_cookie(restarted_app := create_app(collection), cookie) == 200
    assert restarted_app.config["TOKEN"] != first_app.config["TOKEN"]
    other_app = create_app(covey.ingest(["harbour tides"], tmp_path / "other"))
    assert get_cookie(other_app).key != cookie.key
    assert get_status_with_cookie(other_app, cookie) == 403


def test_key_that_others_can_read_is_not_used(collection, state_directory):
    cookie = get_cookie(create_app(collection))
    (state_directory / "covey/browse-key").chmod(0o644)
    assert get_status_with_cookie(create_app(collection), cookie) == 403


def test_browser_gets_the_token_through_a_private_file(collection, monkeypatch, capsys):
    opened_uris = queue.Queue()
    opened_paths = []

    def check_redirect_file():
        address = capsys.readouterr().out.strip()
        uri = opened_uris.get(timeout=30)
        opened_paths.append(path := Path.from_uri(uri))
        assert address.partition("?token=")[2] not in uri and address in path.read_text()
        assert stat.S_IMODE(path.stat().st_mode) == 0o600

    monkeypatch.setattr(webbrowser, "open", opened_uris.put)
    monkeypatch.setattr(server, "create_server", lambda *_, **__: SimpleNamespace(run=check_redirect_file))
    covey.browse(collection, port=0)
    assert not opened_paths[0].exists()
