"""Keeping patient data from other machines, other users of this one, and other web pages."""

import re
import secrets

from flask import Flask, Response, abort, request

# Any port, since an SSH tunnel may end at another. A hostile site's own name never passes.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
WRONG_ADDRESS = (
    "This address is incomplete, or cervai review has been started again since. "
    "Open the whole address that it printed last."
)


def guard(app: Flask, token: str) -> None:
    """The token starts every path. A cookie would also be sent to this machine's other servers."""

    @app.before_request
    def admit() -> None:
        host = request.headers.get("Host", "")
        own = f"http://{host}"
        if not _OWN_HOST.fullmatch(host) or request.headers.get("Origin", own) != own:
            abort(403, "Only cervai's own page, on this machine, may ask for this.")
        given = request.path.split("/")[1].encode(errors="replace")
        if not secrets.compare_digest(given, token.encode()):
            abort(403, WRONG_ADDRESS)

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response
