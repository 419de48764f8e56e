"""The whole shop, started as `make pizzeria` starts it, and used through Chromium."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

RUN = [sys.executable, str(Path(__file__).with_name("run.py"))]
PATIENCE_MILLISECONDS = 90_000
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=PATIENCE_MILLISECONDS)


@contextmanager
def open_shop(folder, drops):
    command = [*RUN, "--port", "0", "--drops", drops]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as shop:
        try:
            greeting = next(line for line in shop.stdout if "is open at" in line)
            children = psutil.Process(shop.pid).children()
            yield re.search(r"http://\S+", greeting)[0]
        finally:
            shop.terminate()
    assert shop.returncode == 0
    assert not any(child.is_running() for child in children)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with open_shop(tmp_path_factory.mktemp("shop"), "once") as url:
        yield url


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "put chromium on PATH, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, shop):
    page = browser.new_page(base_url=shop, reduced_motion="reduce")
    page.set_default_timeout(PATIENCE_MILLISECONDS)
    errors, urls = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    page.goto("/")
    yield page
    page.close()
    assert errors == []
    assert [url for url in urls if not url.startswith("http://127.0.0.1:")] == []


def place_order(page, customer):
    page.get_by_label("Name").fill(customer)
    page.get_by_role("button", name="Place order").click()
    card = page.locator(".order", has=page.get_by_role("heading", name=customer, exact=True))
    expect(card).to_be_visible()
    return card


def press(scope, name):
    scope.get_by_role("button", name=name).click()


def log_of(card):
    return card.locator(".log .text").all_text_contents()


def expect_line(card, text):
    expect(card.locator(".log")).to_contain_text(text)


def expect_state(card, state):
    expect(card.locator(".state")).to_have_text(state)


def assert_in_order(log, *texts):
    lines = iter(log)
    for text in texts:
        assert any(text in line for line in lines), f"{text!r} is missing or misplaced in {log}"


def status_of(page, card):
    return page.request.get(card.locator(".id").get_attribute("href")).json()


def worker_of(page):
    (worker,) = (p for p in page.request.get("/shop").json()["processes"] if p["name"] == "worker")
    return psutil.Process(worker["pid"])


def test_an_order_outlives_the_worker_and_the_server(page):
    # With the worker held still, the topping is sure to be stored before the first step runs.
    worker = worker_of(page)
    worker.suspend()
    page.get_by_label("Large").check()
    page.get_by_label("olives").check()
    card = place_order(page, f"Table 1 {MARKUP}")
    card.get_by_label("Extra topping").fill("<b>capers</b>")
    press(card, "Add")
    expect(card.get_by_label("Extra topping")).to_be_empty()
    press(page, "Restart worker")
    expect(page.get_by_role("status")).to_contain_text("The worker is down")
    expect(page.locator("#worker")).to_contain_text("restarted 1")
    assert not worker.is_running()

    expect_line(card, "Letting the dough rise for 5 s")
    press(page, "Restart server")
    expect(page.get_by_role("status")).to_contain_text("The server is down")
    expect(page.locator("#server")).to_contain_text("restarted 1")

    # The page lags a little, so ask the workflow, and hold the worker still until the click.
    worker = worker_of(page)
    while "Baking... 25%" not in str(status_of(page, card)):
        page.wait_for_timeout(200)
    page.wait_for_timeout(500)  # For the heartbeat, which is sent in the background.
    worker.suspend()
    press(page, "Restart worker")
    expect_state(card, "Delivered")

    log = log_of(card)
    assert_in_order(
        log,
        "Extra topping: <b>capers</b>",
        "Kneading a large dough",
        "Ladling the tomato sauce",
        "Scattering mozzarella, pepperoni, basil, olives, <b>capers</b>",
        "Baking... 25%",
        "Picking up the bake at",
        "Baking... 100%",
        "Crisping on the hot stone for 8 s",
        "in quality-check-pizza-",
        "Slicing and boxing",
        f"On the scooter to Table 1 {MARKUP}",
    )
    assert log.count("Baking... 25%") == log.count("Letting the dough rise for 5 s") == 1
    assert card.locator("img, b").count() == 0
    status = status_of(page, card)
    assert (status["state"], status["progress_percent"]) == ("delivered", 100)
    assert [line["text"] for line in status["log"]] == log
    for action in ("rush", "cancel"):
        refused = page.request.post(f"/orders/{status['id']}/{action}")
        assert "already finished" in refused.json()["error"]


def test_rush_and_cancel_on_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    early = place_order(page, "Table 2 " + "w" * 70)
    press(early, "Cancel")
    rushed = place_order(page, "Table 3")
    press(rushed, "Rush")
    late = place_order(page, "Table 4")

    expect_state(late, "Baking")
    expect(late.get_by_label("Extra topping")).to_be_disabled()
    page.request.post(
        late.locator(".id").get_attribute("href") + "/toppings", data={"topping": "ham"}
    )
    press(late, "Cancel")

    expect_state(early, "Cancelled")
    assert_in_order(log_of(early), "Order cancelled", "Releasing the ingredients")
    assert not any("Refunding" in line for line in log_of(early))

    expect_state(late, "Cancelled")
    assert_in_order(
        log_of(late), "Too late for ham", "Order cancelled", "Refunding Table 4", "Releasing the"
    )
    assert "ham" not in status_of(page, late)["order"]["toppings"]

    expect_state(rushed, "Delivered")
    expect(rushed.get_by_text("Rushed")).to_be_visible()
    assert_in_order(
        log_of(rushed),
        "The baker dropped the dough!",
        "[retry 2/5] Ladling the tomato sauce",
        "The baker dropped the dough!",
        "[retry 2/5] Sliding it into the oven",
        "Crisping on the hot stone for 4 s",
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_new_shop_takes_over_an_order_and_gives_up_after_five_drops(page, tmp_path):
    with open_shop(tmp_path, "always") as url:
        page.goto(url)
        card = place_order(page, "Table 5")
        press(card, "Rush")
        expect_line(card, "[retry 4/5]")
    expect(page.get_by_role("status")).to_contain_text("The pizzeria is closed")

    with open_shop(tmp_path, "always") as url:
        page.goto(url)
        expect_state(card, "Failed")
        assert_in_order(log_of(card), "[retry 5/5]", "Gave up", "Releasing the ingredients")


def test_the_form_explains_a_missing_name(page):
    press(page, "Place order")
    expect(page.locator("#order-form .error")).to_have_text("The customer's name is missing.")


def test_a_paused_order_is_followed_again_after_the_unpause(page):
    def call(method, request_type):
        async def send():
            client = await Client.connect(address)
            request = request_type(namespace="default", workflow_id=path.rpartition("/")[2])
            await getattr(client.workflow_service, method)(request)

        with ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop.
            thread.submit(asyncio.run, send()).result()

    (address,) = (word for word in worker_of(page).cmdline() if word.startswith("127.0.0.1:"))
    card = place_order(page, "Table 7")
    path = card.locator(".id").get_attribute("href")
    call("pause_workflow_execution", api.PauseWorkflowExecutionRequest)
    assert page.request.get(path).json() == {"error": "That order is paused."}
    page.wait_for_timeout(1000)  # The counter asks again meanwhile.
    call("unpause_workflow_execution", api.UnpauseWorkflowExecutionRequest)
    press(card, "Cancel")
    expect_state(card, "Cancelled")


def test_bad_requests_are_explained(page):
    def order(**fields):
        return json.dumps({"customer": "Table 6", **fields})

    orders_before = len(page.request.get("/shop").json()["orders"])
    for path, body, code, explanation in [
        ("/orders", "{", 400, "not JSON"),
        ("/orders", "[" * 20_000, 400, "not JSON"),
        ("/orders", "[]", 400, "must be a JSON object"),
        ("/orders", " " * 70_000, 413, "larger than 65536 bytes"),
        ("/orders", order(customer=7), 400, "must be text"),
        ("/orders", order(customer="x" * 81), 400, "longer than 80 characters"),
        ("/orders", order(customer="a\ud800"), 400, "cannot be printed"),
        ("/orders", order(size="huge"), 400, "small, medium, large"),
        ("/orders", order(toppings="ham"), 400, "must be a list"),
        ("/orders", order(toppings=["ham"] * 17), 400, "at most 16 toppings"),
        ("/orders", order(topings=[]), 400, "no 'topings'"),
        ("/orders/pizza-0/toppings", '{"topping": " "}', 400, "topping is missing"),
        ("/orders/pizza-0/rush", "", 404, "does not exist"),
        ("/orders/pizza-0/cancel", "", 404, "does not exist"),
        ("/restart/oven", "", 404, "no such page"),
    ]:
        response = page.request.post(path, data=body.encode())
        assert (response.status, explanation in response.json()["error"]) == (code, True), body[:80]
    assert page.request.get("/orders/pizza-0").status == 404
    assert len(page.request.get("/shop").json()["orders"]) == orders_before


def test_other_sites_cannot_press_the_buttons(page):
    before = page.request.get("/shop").json()["processes"]
    for headers in [
        {"Origin": "http://elsewhere.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Origin": "http://elsewhere.test", "Host": "elsewhere.test"},
    ]:
        assert page.request.post("/restart/server", headers=headers).status == 403
    assert page.request.get("/restart/server").status == 405
    assert "frame-ancestors 'none'" in page.request.get("/").headers["content-security-policy"]
    assert page.request.get("/shop").json()["processes"] == before


def test_a_shop_that_cannot_open_says_why(shop, tmp_path):
    for arguments, explanation in [
        (["--port", shop.rpartition(":")[2]], "Choose another with --port"),
        (["--port", "0", "--db", "nonsense://"], "the server exited with status"),
    ]:
        done = subprocess.run([*RUN, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1
        assert explanation in done.stderr
