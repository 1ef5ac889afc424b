"""Token authentication, because every local user can connect to 127.0.0.1.

The token in the printed address is valid for one server process, and is exchanged for a signed
cookie. The signing key is stored per user, so the cookie and bookmarks survive a restart.
"""

import hmac
import html
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

from flask import Flask, Response, current_app, redirect, request, session
from flask.typing import ResponseReturnValue

from covey.runtime.atomic_files import write_atomically

_KEY_BYTES = 32
_COOKIE_LIFETIME = timedelta(days=30)


def _load_user_key() -> bytes:
    """Return this user's stored key, or a temporary one if no private file can hold it."""
    new_key = secrets.token_bytes(_KEY_BYTES)
    with suppress(OSError, RuntimeError):
        path = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "covey/browse-key"
        if not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError), write_atomically(path, overwrite=False) as temp_path:
                temp_path.touch(0o600)
                temp_path.write_bytes(new_key)
        status = path.stat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o077 and status.st_size == _KEY_BYTES:
            return path.read_bytes()
    return new_key


def _authenticate_request() -> ResponseReturnValue | None:
    token = request.args.get("token", "")
    if hmac.compare_digest(token.encode(), current_app.config["TOKEN"].encode()):
        session.permanent = session["authenticated"] = True
    if not session.get("authenticated"):
        message = (
            "Open the address that 'covey browse' printed, including its token. Then reload this page.\n"
        )
        return Response(message, 403, mimetype="text/plain")
    if token and request.method == "GET" and request.headers.get("Sec-Fetch-Mode") == "navigate":
        # Keep the token out of the address bar and bookmarks. Scripts may have no cookie jar to redirect with.
        query = urlencode([item for item in request.args.items(multi=True) if item[0] != "token"])
        return redirect(f"{quote(request.path)}?{query}".removesuffix("?"))
    return None


def require_token(app: Flask, collection_path: Path) -> None:
    """Make `app` answer 403 to a request with neither `app.config["TOKEN"]` nor its cookie."""
    # Browsers share cookies between the ports of a host, so each collection has its own name and key.
    key = hmac.digest(_load_user_key(), os.fsencode(collection_path.resolve()), "sha256")
    app.config.update(
        TOKEN=secrets.token_urlsafe(32),
        SECRET_KEY=key,
        SESSION_COOKIE_NAME=f"covey-{hmac.digest(key, b'cookie name', 'sha256').hex()[:12]}",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_REFRESH_EACH_REQUEST=False,
        PERMANENT_SESSION_LIFETIME=_COOKIE_LIFETIME,
    )
    app.before_request(_authenticate_request)


@contextmanager
def create_redirect_file(address: str) -> Iterator[str]:
    """Yield the URI of a private page that redirects to `address`. Any user can read a browser's argv."""
    with TemporaryDirectory(prefix="covey-browse-") as directory:
        path = Path(directory) / "open.html"
        path.touch(0o600)
        path.write_text(
            f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(address)}">',
            encoding="utf-8",
        )
        yield path.as_uri()
