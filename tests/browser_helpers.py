"""A test server on loopback, and checks of its pages in Chromium."""

import os
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
expect.set_options(timeout=30_000)


@contextmanager
def listen_on_loopback(server, port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        uvicorn_server = uvicorn.Server(uvicorn.Config(server.app, log_config=None, ws="none"))
        thread = threading.Thread(target=uvicorn_server.run, args=([listener],))
        server.service.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield server.service.url
        finally:
            uvicorn_server.should_exit = True
            thread.join()


def check_page(page, name):
    """Assert no accessibility violation of any severity, and no horizontal overflow."""
    original_size = page.viewport_size
    for device, size in (("phone", PHONE), ("desktop", DESKTOP)):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
        if directory := os.environ.get("CUTLINE_SCREENSHOTS"):
            page.screenshot(path=f"{directory}/{name}-{device}.png")
    page.set_viewport_size(original_size)
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => requestAnimationFrame(resolve)))")
    report = Axe().run(page)
    assert report.violations_count == 0, report.generate_report()


def open_attempt(page, server, person="ann"):
    candidate = server.issue_link(person)
    candidate.start_attempt()
    page.goto(f"{server.service.url}/#{candidate.token}")
    expect(page.locator(".submit")).to_be_visible()
    return candidate


def tab_to(page, selector):
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab does not reach {selector}")
