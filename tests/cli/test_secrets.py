"""A password full of URL syntax works wherever it may be given, and no part of it is ever shown or stored."""

import json

import pytest
from sqlalchemy import make_url

from exporter.source.urls import parse_url
from tests.cli.logs import COLUMNS, rows
from tests.servers import Exporter
from tests.stores import MODEL, merged

PARTS = ("kanarie", "zvogel", "qfeder", "xnest", "wlied", "ygelb", "zzei")
CANARY = "{}@{}:{}/{}#{}?{}%{}".format(*PARTS)
COMMANDS = [("check",), ("audit",), ("run", "--once")]
SERVERS = pytest.mark.parametrize("store", ["postgres", "mariadb"], indirect=True)


def assert_hidden(*texts):
    assert not [part for part in PARTS for text in texts if part in text], texts


def ways(store, user):
    """Returns every way to give the canary as the user's password."""
    url = make_url(store.url)
    scheme, place = url.drivername, f"{url.host}:{url.port}/{url.database}"
    (store.folder / "secret").write_text(CANARY + "\r\n")
    sources = {
        "url": {"url": f"{scheme}://{user}:{CANARY}@{place}"},
        "query": {"url": f"{scheme}://{user}@{place}?password={CANARY}"},
        "query_alone": {"url": f"{scheme}://{place}?user={user}&password={CANARY}"},
        "file": {"url": f"{scheme}://{user}@{place}", "password_file": "secret"},
        "variable": {"url": f"{scheme}://{user}:${{CANARY}}@{place}"},
    }
    for source in sources.values():  # or else part of the password would be looked up as a host
        parsed = parse_url("url", source["url"].replace("${CANARY}", CANARY), store.folder)
        assert (parsed.host, parsed.port) == (url.host, url.port)
    return sources


def save(store, sources, changes=None, **top):
    models = {name: merged(MODEL, {"source": name, **(changes or {})}) for name in sources}
    (store.folder / "fairness.yaml").write_text(json.dumps({"sources": sources, "models": models, **top}))


@pytest.fixture
def user(store, monkeypatch):
    """A database user whose password is the canary."""
    monkeypatch.setenv("CANARY", CANARY)
    name = f"reader_{make_url(store.url).database}"
    store.create("predictions", COLUMNS, rows())
    if store.engine == "postgres":
        store.execute(f"CREATE USER {name} PASSWORD '{CANARY}'", f"GRANT SELECT ON predictions TO {name}")
    else:
        store.execute(f"GRANT SELECT ON predictions TO '{name}'@'127.0.0.1' IDENTIFIED BY '{CANARY}'")
    return name


@SERVERS
@pytest.mark.parametrize("fault", [None, "login", "table"])
def test_no_command_shows_the_password(store, user, cli, fault):
    sources = ways(store, "nobody" if fault == "login" else user)
    table = "absent" if fault == "table" else "predictions"
    save(store, sources, {"predictions": {"table": table}})
    results = [cli(*command) for command in COMMANDS]
    results += [cli("init", sources[way]["url"], "--table", table) for way in ("url", "query", "query_alone")]
    results.append(cli("init", sources["file"]["url"], "--table", table, "--password-file", "secret"))
    for result in results:
        assert result.returncode == (2 if fault else 0), result
        assert_hidden(result.stdout, result.stderr)


@SERVERS
def test_the_variable_that_init_leaves_carries_the_password(store, user, cli, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", CANARY)
    for way in ("url", "query", "query_alone"):
        written = cli("init", ways(store, user)[way]["url"], "--table", "predictions")
        assert "set DB_PASSWORD" in written.stderr
        (store.folder / "fairness.yaml").write_text(written.stdout)
        assert cli("check").returncode == 0


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
@pytest.mark.parametrize("state", ["sqlite", "refused"])
def test_the_daemon_neither_serves_nor_logs_nor_stores_it(store, user, state):
    sources = ways(store, user) | {f"no_{way}": source for way, source in ways(store, "nobody").items()}
    top = {"state": sources["no_query"]["url"]} if state == "refused" else {}
    save(store, sources, listen="${LISTEN}", **top)
    with Exporter("run", cwd=store.folder) as daemon:
        scrape = daemon.scrape_until(lambda scrape: len(scrape.select("fairness_refresh_duration_seconds")) == 10)
        assert sorted(sample.value for sample in scrape.select("fairness_up")) == [0] * 5 + [1] * 5
        pages = [daemon.get(path) for path in ("/", "/-/healthy")]
        daemon.stop()
        stored = [path.read_bytes().decode("latin-1") for path in store.folder.glob("fairness-state.db*")]
        assert bool(stored) == (state == "sqlite")
        assert "cannot connect" in daemon.log
        assert_hidden(scrape.text, daemon.log, *pages, *stored)


URL = f"postgresql://u:{CANARY}@127.0.0.1:port/db"  # never connected to


@pytest.mark.parametrize(
    "text",
    [
        f"db: {{url: '{URL}'}}",
        f"db: {{url: 'postgresql://u:{CANARY}'}}".replace("@", ""),
        f"db: {{url: '{CANARY}'}}",
        f"db:\n    url: '{URL}",
        f'db:\n    url: "{URL}\\q"',
        f"db:\n    url: {URL}: x",
        f"db:\n\turl: {URL}",
        f"db:\n    url:{URL}\n    timeout: 5m",
        f"db:\n    url: {URL}\n    url: {URL}",
        f"db: {{url: {URL.replace('@', ',', 1)}}}",
        f"db: {{url: x, password: '{CANARY}'}}",
        f"db: {{url: ['{URL}']}}",
        f"db:\n    url: *{CANARY}",
        f"db:\n    url: !{CANARY}",
        f"db:\n    url: !!int {CANARY}",
        f"db: '{URL}'",
        f"'{URL}': {{}}",
        f"'{URL}': {{url: x}}",
        f"db: {{url: 'postgresql://u@127.0.0.1:port/db', timeout: '{URL}'}}",
        "db: {url: 'postgresql://u:${CANARY}@127.0.0.1:port/${UNSET}'}",
    ],
    ids=range(20),
)
def test_a_faulty_config_is_not_quoted(cli, tmp_path, monkeypatch, text):
    monkeypatch.setenv("CANARY", CANARY)
    (tmp_path / "fairness.yaml").write_text(f"sources:\n  {text}\nmodels: {json.dumps({'m': MODEL})}\n")
    for command in COMMANDS:
        result = cli(*command)
        assert result.returncode == 2
        assert_hidden(result.stdout, result.stderr)


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_a_password_given_in_the_wrong_place_is_not_quoted(store, cli):
    sources = ways(store, "nobody")
    save(store, {"db": sources["file"] | {"password_file": CANARY}})
    results = [cli("check"), cli("check", "-c", URL), cli("init", "duckdb://", "--table", URL.replace("/db", "/.db"))]
    results.append(cli("init", sources["file"]["url"], "--table", "t", "--password-file", CANARY))
    for result in results:
        assert result.returncode == 2
        assert_hidden(result.stdout, result.stderr)
