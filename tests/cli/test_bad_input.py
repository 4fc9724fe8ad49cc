"""Each mistake gives one message that names the key, the cause and the fix."""

import socket

import pytest

from tests.cli.logs import COLUMNS, rows, save

COMMANDS = [("check",), ("audit",), ("run", "--once")]
MISTAKES = [
    ({"predictions": {"table": "prediction"}}, "predictions.table: no table or view", 'did you mean "predictions"?'),
    ({"predictions": {"table": "nowhere.predictions"}}, "predictions.table: ", "nowhere"),
    ({"predictions": {"time": "tss"}}, 'predictions.time: no column "tss"', 'did you mean "ts"?'),
    ({"predictions": {"time": "g"}}, "predictions.time: ", "convert it with {sql: ...}"),
    ({"predictions": {"where": "nonsense = 1"}}, "predictions.where: ", "nonsense"),
    ({"predictions": {"table": None, "query": "SELECT * FROM nonsense"}}, "predictions.query: ", "nonsense"),
    ({"predictions": {"positive": ["approve"], "negative": [0]}}, "predictions.positive: matches no", '"1" (200)'),
    ({"outcomes": {"table": "outcome", "id": "id"}}, "outcomes.table: no table or view", "predictions"),
    ({"attributes": {"sex": {}}}, 'attributes.sex: no column "sex"', "choose from id, ts, g"),
    ({"attributes": {"g": {"bins": [25]}}}, "attributes.g: has bins", "use map"),
    ({"split_by": "id"}, "split_by: has more than 100 values", "raise max_segments"),
    ({"window": "7d"}, "window: unknown key", 'did you mean "windows"?'),
    ({"favorable": None}, "favorable: required", "write positive if"),
]


def refusal(result):
    assert result.returncode == 2, result
    [message] = [line for line in result.stderr.splitlines() if not line.endswith(" s so far)")]
    return message


@pytest.fixture
def closed_port():
    """A port that this process holds, and that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_config_that_does_not_fit_the_data_is_explained(store, cli):
    store.create("predictions", COLUMNS, rows())
    for changes, cause, fix in MISTAKES[:3] if store.engine == "trino" else MISTAKES:  # its statements are slow
        save(store, changes)
        for command in COMMANDS if store.engine == "sqlite" else COMMANDS[:1]:
            message = refusal(cli(*command))
            assert f"models.m.{cause}" in message
            assert fix in message


def test_init_names_the_option_of_a_missing_table(store, cli):
    store.create("predictions", COLUMNS)
    for options in (["--table", "prediction"], ["--table", "predictions", "--outcomes-table", "prediction"]):
        result = cli("init", store.url, *options)
        assert refusal(result) == f'error: {options[-2]}: no table or view "prediction"; did you mean "predictions"?'
        assert not result.stdout


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("log.db", "not a database URL; write postgresql://"),
        ("jdbc:postgresql://127.0.0.1:{port}/db", "not a database URL"),
        ("postgress://u@127.0.0.1:{port}/db", "check the spelling"),
        ("postgresql://u@127.0.0.1:port/db", "its port is not a number"),
        ("postgresql://u@127.0.0.1:{port}/db", "check the url, and that the server is up"),
        ("mysql://u@127.0.0.1:{port}/db", "check the url, and that the server is up"),
        ("trino://u@127.0.0.1:{port}/db", "check the url, and that the server is up"),
        ("sqlite://log.db", "write sqlite:///relative.db"),
        ("sqlite:///absent.db", "no database file"),
        ("duckdb:///absent.db", "no database file"),
    ],
    ids=lambda value: value.partition(":")[0].replace("trino", "coordinator"),
)
def test_a_wrong_url_is_explained(sqlite, cli, closed_port, url, words):
    sqlite.url = url.format(port=closed_port)
    save(sqlite)
    for command, key in (("check",), "sources.db"), (("init", sqlite.url, "--table", "t"), "URL"):
        message = refusal(cli(*command))
        assert message.startswith(f"error: {key}")
        assert words in message
    assert [path.name for path in sqlite.folder.iterdir()] == ["fairness.yaml"]


def test_a_number_in_an_address_is_not_taken_for_a_refused_login(sqlite):
    _, database = sqlite.open()
    assert str(database._connection_error(OSError("port 51401: connection refused"))).endswith("the server is up")
    assert str(database._connection_error(OSError("error 401: b'Unauthorized'"))).endswith("password_file")


@pytest.mark.parametrize("store", ["postgres", "mariadb"], indirect=True)
def test_a_wrong_password_is_explained(store, cli):
    store.url = store.url.replace("-test-password", "-wrong")
    save(store)
    for command in COMMANDS:
        message = refusal(cli(*command))
        assert "sources.db: cannot connect" in message
        assert message.endswith("check the user, and the password or password_file")


def test_a_file_of_the_wrong_kind_is_explained(cli, tmp_path):
    for name in ("log.parquet", "log.csv"):
        (tmp_path / name).write_text("id,ts\n1,2\n" * 100)
    assert "duckdb://" in refusal(cli("init", "duckdb:///log.csv", "--table", "log"))
    assert "--table: " in refusal(cli("init", "duckdb://", "--table", "log.parquet"))
    assert "absent.csv" in refusal(cli("init", "duckdb://", "--table", "absent.csv"))
    assert "not a database" in refusal(cli("init", "sqlite:///log.csv", "--table", "log"))


def test_a_csv_file_with_a_title_above_its_header_is_explained(sqlite, cli):
    (sqlite.folder / "log.csv").write_text("Report,,,,\n" + "id,ts,g,pred,label\n" + "1,2026-01-01,a,1,1\n")
    sqlite.url = "duckdb://"
    save(sqlite, {"predictions": {"table": "log.csv"}})
    assert "read_csv" in refusal(cli("check"))
    save(sqlite, {"predictions": {"table": None, "query": "SELECT * FROM read_csv('log.csv', skip = 1)"}})
    assert cli("check").returncode == 0


def test_a_missing_config_or_model_is_explained(sqlite, cli):
    for command in [*COMMANDS, ("run",)]:
        assert 'start one with "fairness-exporter init"' in refusal(cli(*command))
    save(sqlite)
    assert 'no model "mm" in the config; did you mean "m"?' in refusal(cli("check", "--model", "mm"))
    save(sqlite, state="state.db")
    assert refusal(cli("check")).startswith("error: state: not a database URL")
