"""The web server: cross-site request checks, security headers and start-up."""

import socket
import threading
import time
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path

from flask import Blueprint, Flask, Response, abort, request
from waitress import create_server
from werkzeug.exceptions import SecurityError

from covey.browse.authentication import create_redirect_file, require_token
from covey.browse.edits import edits
from covey.browse.pages import pages
from covey.browse.panels import panels
from covey.browse.views import ScatterGather
from covey.errors import CoveyError, InputError, format_option
from covey.export.assets import STATIC_DIRECTORY
from covey.index.collection import Collection
from covey.runtime.console import log_message

_HOST = "127.0.0.1"
_DEFAULT_PORT = 8765
_MAX_REQUEST_BYTES = 1 << 20
_PRELOADED_RUN_COUNT = 8  # The newest runs are described before the first request.
_NAMING_BUDGET_SECONDS = 2  # After this time, start-up leaves the names of other runs to their first page.
_SECURITY_HEADERS = {
    # Style attributes position the treemap's tiles.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "style-src-attr 'unsafe-inline'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def _reject_cross_site_request() -> None:
    """Abort with 403 for any cross-site request other than a GET or HEAD navigation."""
    server_origin = f"http://{request.host}"  # Raises for a Host that is not trusted.
    if request.method in ("GET", "HEAD"):
        site = request.headers.get("Sec-Fetch-Site")
        mode = request.headers.get("Sec-Fetch-Mode")
        is_allowed = site in (None, "none", "same-origin") or mode == "navigate"
    else:
        is_allowed = request.origin == server_origin
    if not is_allowed:
        abort(Response("Cross-site requests are not allowed.\n", 403, mimetype="text/plain"))


def create_app(session: ScatterGather) -> Flask:
    """Return the WSGI application that shows `session`."""
    app = Flask(__package__)
    app.config.update(TRUSTED_HOSTS=[_HOST, "localhost"], MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES)
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.extensions["covey"] = session
    app.before_request(_reject_cross_site_request)
    require_token(app, session.collection.path)
    shared_assets = Blueprint("shared", __name__, static_folder=STATIC_DIRECTORY, static_url_path="/shared")
    for blueprint in (pages, edits, panels, shared_assets):
        app.register_blueprint(blueprint)

    @app.errorhandler(SecurityError)
    def reject_untrusted_host(error: SecurityError) -> Response:
        return Response(f"The Host header must be {_HOST} or localhost.\n", 400, mimetype="text/plain")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response

    return app


def preload_caches(app: Flask) -> None:
    """Load the vectors, the index, the kernels and the newest runs, so that the first requests are fast."""
    session: ScatterGather = app.extensions["covey"]
    collection = session.collection
    client = app.test_client()
    client.get("/", query_string={"token": app.config["TOKEN"]})
    client.get("/document", query_string={"id": collection.docnos[0]})
    frequent_words = [
        collection.words[term] for term in collection.compute_document_frequencies().argsort()[-200:]
    ]
    client.get("/view", query_string={"q": " ".join(frequent_words)})
    run_paths = sorted(collection.runs_directory.glob("*.npz"), key=lambda path: path.stat().st_mtime)
    views = []
    for path in reversed(run_paths[-_PRELOADED_RUN_COUNT:]):
        with suppress(CoveyError):
            run = session.get_stored_run(path.stem)
            views += [session.run(run.name, level) for level in range(run.level_count)]
            if run.linkage is not None:
                session.branches(run.name)
    deadline = time.monotonic() + _NAMING_BUDGET_SECONDS
    for view in views:
        view.get_ranked_positions(0)
        if time.monotonic() < deadline:
            view.captions.load_names()


def _create_listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _create_listener(0)
        raise InputError(
            f"Cannot listen on port {port}: {error.strerror}. Pass another {format_option('port')}."
        ) from None


def browse(
    collection: Collection | str | Path,
    *,
    port: int | None = None,
    open: bool = True,
    threads: int | None = None,
) -> None:
    """Serve the collection's page on 127.0.0.1 until interrupted, and print its address and token.

    Parameters
    ----------
    collection : Collection, str or Path
    port : int, optional
        The TCP port, or 0 for any free one. By default 8765, or a free one if that is in use.
    open : bool, default=True
        Open the page in the default web browser.
    threads : int, optional
        The number of threads, by default one per available core.
    """
    app = create_app(ScatterGather(collection, threads))
    with _create_listener(port) as listener, ExitStack() as stack:
        preload_caches(app)
        server = create_server(
            app, sockets=[listener], ident="covey", max_request_body_size=_MAX_REQUEST_BYTES
        )
        address = f"http://{_HOST}:{listener.getsockname()[1]}/?token={app.config['TOKEN']}"
        print(address, flush=True)
        log_message("Press Ctrl+C to stop.")
        if open:
            redirect_uri = stack.enter_context(create_redirect_file(address))
            threading.Thread(target=webbrowser.open, args=[redirect_uri], daemon=True).start()
        server.run()
