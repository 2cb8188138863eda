"""What the browser tests of `mawl serve` share."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support.serving import eventually


def shows(browser, selector, expected):
    eventually(lambda: browser.texts(selector) == expected)


def visit_another_site(browser, html):
    Path("index.html").write_text(f'<link rel="icon" href="data:,">{html}')
    handler = functools.partial(SimpleHTTPRequestHandler, directory=Path.cwd())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as elsewhere:
        threading.Thread(target=elsewhere.serve_forever, args=(0.01,), daemon=True).start()
        try:
            browser.visit(f"http://127.0.0.1:{elsewhere.server_port}/")
        finally:
            elsewhere.shutdown()
