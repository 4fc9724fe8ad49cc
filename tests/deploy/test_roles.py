"""The read-only roles, on real servers."""

import psycopg
import pymysql
import pytest

from tests.deploy.validators import DEPLOY
from tests.servers import run_command

TABLES = [
    "CREATE TABLE predictions (id int, created_at timestamp, approved int, sex text)",
    "CREATE TABLE repayments (prediction_id int, repaid int)",
    "CREATE TABLE salaries (amount int)",
    "INSERT INTO predictions VALUES (1, now() - INTERVAL '1' DAY, 1, 'female')",
    "INSERT INTO repayments VALUES (1, 1)",
]
FORBIDDEN = ["DELETE FROM predictions", "CREATE TABLE mine (x int)", "SELECT * FROM salaries"]
CONFIG = """
sources: {db: {url: "${URL}"}}
models:
  loans:
    favorable: positive
    predictions: {table: predictions, id: id, time: created_at, prediction: approved}
    outcomes: {table: repayments, id: prediction_id, label: repaid, favorable: [1], matures_after: 0s}
    attributes: {sex: {}}
"""


def grant(server, script, unlock):
    """The role's URL, for a new database in which the script has run."""
    url = server.create_database()
    lines = [line for line in (DEPLOY / "sql" / script).read_text().splitlines() if not line.startswith("--")]
    for statement in [*TABLES, *filter(None, " ".join(lines).split(";")), unlock]:
        server.execute(statement, url.rpartition("/")[2])
    return url.replace(f"{server.user}:{server.password}", "fairness_monitor:pw")


def assert_monitors(url, folder):
    (folder / "fairness.yaml").write_text(CONFIG)
    result = run_command("run", "--once", cwd=folder, env={"URL": url})
    assert 'fairness_up{model="loans"} 1' in result.stdout, result.stderr


def test_the_postgresql_role_can_monitor_and_nothing_else(postgres, tmp_path):
    url = grant(postgres, "postgresql.sql", "ALTER ROLE fairness_monitor PASSWORD 'pw'")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("SET default_transaction_read_only = off")  # the grants must hold by themselves
        for statement in FORBIDDEN:
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)
    assert_monitors(url, tmp_path)


def test_the_mariadb_role_can_monitor_and_nothing_else(mariadb, tmp_path):
    url = grant(mariadb, "mariadb.sql", "ALTER USER fairness_monitor IDENTIFIED BY 'pw' ACCOUNT UNLOCK")
    login = {"user": "fairness_monitor", "password": "pw", "database": url.rpartition("/")[2]}
    with pymysql.connect(host="127.0.0.1", port=mariadb.port, **login) as connection:
        for statement in FORBIDDEN:
            with pytest.raises(pymysql.OperationalError, match="command denied"):
                connection.cursor().execute(statement)
    assert_monitors(url, tmp_path)
