import shutil
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from conftest_trials import at_step, kernel_ridge, weather_pairs
from distributed import Client
from playwright.sync_api import expect, sync_playwright

import dfda
from dfda.dashboard.board import RECENT_FITS, TRACE_POINTS, Trace
from dfda.dashboard.charts import BOTTOM, TOP, chart
from dfda.engine.events import TOPIC, Monitor
from dfda.engine.resources import Resources

MARKUP = "<img src=x onerror=\"document.title='ran'\"></main><script>document.title='ran'</script>{{ 1 + 1 }}"


def read(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        return response.read().decode()


def monitor(client, model="Model"):
    return Monitor(model, ["temperature"], Resources(client, "cpu", 2**30, 1, 1), progress=False)


@pytest.fixture
def bare():
    """A scheduler without workers, whose dashboard is under /team/dask, and the address of the page there."""
    options = {"scheduler_kwargs": {"http_prefix": "/team/dask"}, "set_as_default": False}
    with dfda.local_cluster(0, **options) as client:
        yield client, dfda.dashboard.link(client).replace("/dfda", "/team/dask/dfda")


@pytest.fixture
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        page, errors = browser.new_page(viewport={"width": 1120, "height": 600}), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        expect.set_options(timeout=30_000)
        yield page
        browser.close()
    assert not errors


@contextmanager
def proxy(prefix, target):
    """Serves `target` under `prefix`, as JupyterHub does."""

    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = read(target + self.path.removeprefix(prefix)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()


def test_a_browser_follows_a_fit_and_names_stay_text(client, tab):
    X, y = weather_pairs()

    def look():
        tab.goto(client.dashboard_link.replace("/status", "/dfda"))
        card = tab.locator("article").first
        expect(card.locator(".state")).to_have_text("running")
        expect(card.locator(".phase")).to_contain_text("step 2")
        for text in ("residual by step", "curves/s", "Time left", "of a budget of"):
            expect(card).to_contain_text(text)

    with at_step(2, look):
        model = kernel_ridge().fit(X.rename(pressure=MARKUP), y)
    card = tab.locator("article").first
    expect(card.locator(".state")).to_have_text("done")  # with no reload
    assert MARKUP in card.locator(".inputs").text_content()
    assert tab.title() == "dfda: fits"
    assert tab.locator("img, main script").count() == 0
    residuals = [step["residual"] for step in model.report_.history if "residual" in step]
    assert f"now {residuals[-1]:.3g}" in card.text_content()


def test_the_page_is_live_behind_a_prefix_and_a_proxy(bare, tab):
    client, url = bare
    with proxy("/user/ada/proxy/", url.removesuffix("team/dask/dfda")) as outside:
        tab.goto(f"{outside}team/dask/dfda/")
        expect(tab.locator("article")).to_contain_text("No fit")
        with monitor(client):
            pass
        expect(tab.locator("article .state")).to_have_text("done")
        assert tab.locator("nav a").evaluate("link => link.href") == f"{outside}team/dask/status"
    expect(tab.locator("#offline")).to_be_visible()


def test_dasks_pages_link_to_it_once(bare):
    client, url = bare
    assert dfda.dashboard.install(client)
    assert read(url.replace("/dfda", "/status")).count('dfda">') == 1


def test_a_scheduler_without_bokeh_pages_serves_it():
    with dfda.local_cluster(0, scheduler_kwargs={"dashboard": False}, set_as_default=False) as client:
        assert "No fit" in read(dfda.dashboard.link(client))


def test_every_ending_is_shown(bare):
    client, url = bare
    for error in (KeyboardInterrupt, ValueError):
        with suppress(error), monitor(client) as fit, fit.phase("solve"):
            for value in (np.float32(1), np.nan, np.inf, 0, -1):
                fit.step(0.5, np.int64(3), loss=value)
            raise error("s3://key:secret@bucket")
    with Client(client.scheduler.address, set_as_default=False) as other, monitor(other).phase("solve"):
        assert "state running" in read(url)
    while "state running" in (page := read(url)):
        time.sleep(0.01)
    assert all(text in page for text in ("state stopped", "state failed", "ValueError", "state lost"))
    assert "secret" not in page


def test_old_fits_go_and_a_running_one_stays_first(bare):
    client, url = bare
    with monitor(client, "Oldest").phase("solve"):
        for _ in range(3 * RECENT_FITS):
            with monitor(client):
                pass
        page = read(url)
    assert page.count("<article>") <= RECENT_FITS + 2
    assert page.index("<h2>Oldest") < page.index("<h2>Model")


def test_a_fit_is_unharmed_when_the_page_and_its_events_fail(client, monkeypatch):
    def refuse(*_, **__):
        raise OSError("refused")

    monkeypatch.setattr(Client, "register_plugin", refuse)
    monkeypatch.setattr(Client, "log_event", refuse)
    assert kernel_ridge().fit(*weather_pairs()).report_.residual <= 1e-6
    with pytest.raises(RuntimeError, match="could not be added"):
        dfda.dashboard.link(client)


def test_tasks_spans_events_and_the_bar_tell_one_story(client, capsys):
    scheduler = client.cluster.scheduler
    known = set(scheduler.task_prefixes)
    model = kernel_ridge(progress=True).fit(*weather_pairs())
    events = [event for _, event in client.get_events(TOPIC)]
    events = [event for event in events if event["fit"] == events[-1]["fit"]]
    assert [event["step"] for event in events if "metrics" in event] == [step["step"] for step in model.report_.history]
    phases = {event["phase"] for event in events}
    assert {(f"dfda {phase}",) for phase in phases} <= set(scheduler.extensions["spans"].spans_search_by_name)
    assert "dfda" not in set(scheduler.task_prefixes) - known
    assert "dfda_survey_curves" in scheduler.task_prefixes
    assert f"FunctionalKernelRidge: {events[-1]['phase']}" in capsys.readouterr().err


@pytest.mark.parametrize("steps", [1, 2, TRACE_POINTS, TRACE_POINTS + 1, TRACE_POINTS + 2, 10_000])
def test_a_trace_is_bounded_even_and_keeps_both_ends(steps):
    trace = Trace()
    for step in range(steps):
        trace.add(step, 1.0)
    kept = [step for step, _ in trace.points]
    assert (kept[0], kept[-1]) == (0, steps - 1)
    assert min(steps, TRACE_POINTS // 2) <= len(kept) <= TRACE_POINTS
    assert len(set(np.diff(kept[:-1]))) <= 1


def test_geometric_convergence_is_a_straight_line():
    line = chart([(step, 10.0**-step) for step in range(5)]).line
    assert [float(point.split(",")[1]) for point in line.split()] == list(np.linspace(TOP, BOTTOM, 5))
