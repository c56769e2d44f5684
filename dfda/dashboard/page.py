"""The scheduler plugin that feeds the board and serves it as one self-contained page."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from dask.utils import format_bytes, format_time
from distributed import SchedulerPlugin
from tornado import web

from dfda.dashboard import charts
from dfda.dashboard.board import Board
from dfda.engine.events import TOPIC


class Page(SchedulerPlugin):
    name = "dfda-page"
    idempotent = True

    def __init__(self) -> None:
        self.board = Board()

    def start(self, scheduler: Any) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        # The scheduler does not keep its prefix, so any will do. Dask's own routes are tried first.
        route = (r"(?:/.*)?/dfda/?", _Handler, {"page": self})
        scheduler.http_application.add_application(web.Application([route], template_path=Path(__file__).parent))
        with suppress(Exception):  # there may be no Bokeh dashboard, or one that is built another way
            _add_to_navigation(scheduler)

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == TOPIC:
            self.board.record(msg, self.held())

    def remove_client(self, scheduler: Any, client: str) -> None:
        self.board.abandon(client)

    def held(self) -> int:
        return max((worker.nbytes for worker in self.scheduler.workers.values()), default=0)


class _Handler(web.RequestHandler):
    def initialize(self, page: Page) -> None:
        self.page = page

    def get(self) -> None:
        # The template escapes every value; this policy would stop a script that got past it.
        nonce = secrets.token_hex(16)
        allowed = f"script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:"
        self.set_header("Content-Security-Policy", f"default-src 'none'; base-uri 'none'; {allowed}")
        self.set_header("Cache-Control", "no-store")
        self.render(
            "page.html",
            nonce=nonce,
            fits=self.page.board.shown(),
            held=self.page.held(),
            workers=list(self.page.scheduler.workers.values()),
            root="../" if self.request.path.endswith("/") else "",
            charts=charts,
            size=format_bytes,
            duration=format_time,
        )


def _add_to_navigation(scheduler: Any) -> None:
    """Dask's Bokeh pages share one list of links, which is bound into each page's function."""
    (bokeh,) = (app for app in scheduler.http_application.applications if hasattr(app, "app_paths"))
    _, variables = bokeh._applications["/status"].application.handlers[0]._func.args
    variables["pages"].append("dfda")
