import os
import secrets
import shutil
import sqlite3
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import psycopg
import pytest
from server_fixtures import (
    RELEASE_DIRECTORY,
    RELEASED,
    FakeClock,
    InProcessServer,
    build_content,
    design_mastery_test,
    skip_unless_ci,
    write_files,
)
from sqlalchemy import make_url
lazy from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def design():
    return design_mastery_test()


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    """An empty database on each backend. On PostgreSQL it is a temporary schema."""
    if request.param == "sqlite":
        yield str(tmp_path / "backend.sqlite")
        return
    if not (url := os.environ.get("CUTLINE_TEST_POSTGRES")):
        skip_unless_ci("set CUTLINE_TEST_POSTGRES to the URL of a PostgreSQL database, as .ci/run does")
    schema = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
        options = {"options": f"-csearch_path={schema} -csynchronous_commit=off"}
        yield make_url(url).update_query_dict(options).render_as_string(hide_password=False)
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture
def start_server(design, tmp_path, clock):
    with ExitStack() as stack:

        def create_server(database=None, settings="", test=design, content=None, **content_options):
            paths = write_files(tmp_path, test, content or build_content(test, settings, **content_options))
            server = InProcessServer(paths, database or str(tmp_path / "test.sqlite"), clock)
            stack.callback(server.repository.close)
            stack.enter_context(server.http)
            return server

        yield create_server


@pytest.fixture
def released_server(tmp_path, clock):
    """A server restarted on the released database, with the files that the release served last."""
    database = tmp_path / "released.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript((RELEASE_DIRECTORY / "database.sql").read_text(encoding="utf-8"))
        query = connection.execute("SELECT design FROM editions WHERE id = ?", [RELEASED["edition"]])
        (tmp_path / "test.json").write_bytes(query.fetchone()[0])
    clock.now = RELEASED["now"]
    paths = (tmp_path / "test.json", RELEASE_DIRECTORY / "content.toml")
    server = InProcessServer(paths, str(database), clock)
    with closing(server.repository), server.http:
        yield server


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        skip_unless_ci("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, a policy violation or a token in a request's URL."""
    errors = []

    def check_request(request):
        token = urlsplit(page.url).fragment
        if token and token in request.url.partition("#")[0]:
            errors.append(request.url)

    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        page.on("request", check_request)
        yield page
    assert errors == []
