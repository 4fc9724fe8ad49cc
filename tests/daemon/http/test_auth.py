"""Basic auth, on the real server."""

import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import bcrypt
import pytest
from pydantic import SecretStr
from starlette.responses import Response
from starlette.routing import Route

from exporter.config.load import parse_config
from exporter.core.errors import ConfigError
from exporter.daemon.http import app
from exporter.daemon.publisher import Publisher
from tests.daemon.http.serving import ask, basic, hashed, serving

PASSWORD = "pä:ss word"
GOOD = basic("prom", PASSWORD)


@pytest.fixture
def users():
    users = app.Users()
    users.replace({"prom": SecretStr(hashed(PASSWORD)), "long": SecretStr(hashed("x" * 72))})
    return users


@pytest.fixture
def port(users, state):
    own = Route("/own", lambda _: Response(status_code=202), methods=["POST"])
    with serving(Publisher(), state, users=users, routes=[own]) as server:
        yield server.address.port


@pytest.fixture
def checks(monkeypatch):
    """The hashes that bcrypt was run against."""
    seen, check = [], bcrypt.checkpw
    monkeypatch.setattr(bcrypt, "checkpw", lambda password, against: seen.append(against) or check(password, against))
    return seen


@pytest.mark.parametrize("path", ["/metrics", "/"])
def test_only_a_user_with_the_password_is_let_in(port, path):
    assert ask(port, path, GOOD).status == 200
    wrong = [basic("prom", "no"), basic("prom", ""), basic("prom", "\0"), basic("prom", "y" * 500)]
    unknown = [basic(f"user{number}", PASSWORD) for number in range(8)]
    for header in (None, "Basic", "Basic !!", "Basic é", GOOD.replace("Basic", "Bearer"), *wrong, *unknown):
        answer = ask(port, path, header)
        assert (answer.status, answer.text) == (401, "Unauthorized\n")
        assert answer.headers["WWW-Authenticate"].startswith("Basic ")


def test_a_long_password_is_read_as_htpasswd_reads_it(port):
    assert ask(port, "/metrics", basic("long", "x" * 90)).status == 200


def test_probes_and_routes_with_their_own_token_are_exempt(port):
    assert ask(port, "/-/healthy").status == 200
    assert ask(port, "/-/ready").text == "Counting for the first time.\n"
    assert ask(port, "/own", "Bearer token", method="POST").status == 202


def test_an_unknown_user_costs_what_a_wrong_password_does_and_a_success_is_remembered(port, checks):
    for header, cost in ((GOOD, 1), (basic("prom", "no"), 3), (basic("nobody", PASSWORD), 3)):
        checks.clear()
        for _ in range(3):
            ask(port, "/metrics", header)
        assert len(checks) == cost
        assert len(set(checks)) == 1


def test_only_so_many_logins_are_remembered(port, checks, monkeypatch):
    monkeypatch.setattr(app, "MAX_REMEMBERED", 1)
    assert [ask(port, "/metrics", header).status for header in (GOOD, basic("long", "x" * 72), GOOD)] == [200] * 3
    assert len(checks) == 3


def test_a_remembered_login_ends_with_its_password_or_its_user(port, users):
    same = SecretStr(hashed(PASSWORD))
    for changed in ({"prom": SecretStr(hashed("new"))}, {"other": same}):
        users.replace({"prom": same})
        assert ask(port, "/metrics", GOOD).status == 200
        users.replace(changed)
        assert ask(port, "/metrics", GOOD).status == 401


def test_wrong_passwords_queue_within_a_bound_and_do_not_hold_up_a_known_scraper(port, monkeypatch):
    assert ask(port, "/metrics", GOOD).status == 200
    release, running = threading.Event(), []
    monkeypatch.setattr(bcrypt, "checkpw", lambda *_: running.append(1) or not release.wait(60))
    with ThreadPoolExecutor(app.MAX_WAITING + 1) as pool:
        tries = [pool.submit(ask, port, "/metrics", basic("prom", n)) for n in range(app.MAX_WAITING + 1)]
        assert next(as_completed(tries)).result().status == 503
        assert ask(port, "/metrics", GOOD).status == 200
        assert len(running) == 1
        release.set()
        assert [attempt.result().status for attempt in tries].count(401) == app.MAX_WAITING


@pytest.mark.parametrize("value", ["hunter2", "", None, "$2b$10$hunter2", "$2b$31$" + "." * 53, "$2b$04$" + "z" * 53])
def test_a_password_that_is_not_a_usable_hash_is_refused_unquoted(sqlite, value):
    with pytest.raises(ConfigError, match=r"^basic_auth_users\.prom: ") as caught:
        parse_config(sqlite.document(basic_auth_users={"prom": value}), sqlite.folder)
    assert "hunter2" not in str(caught.value)
