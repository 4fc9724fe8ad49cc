"""A URL is read as it was meant or else refused, and its secrets stay out of a written config."""

from pathlib import Path

import pytest

from exporter.core.errors import ConfigError
from exporter.source.urls import parse_url, with_variables


@pytest.mark.parametrize("password", ["p@ss", "@", "a:b/c#d?e%z", "p@ss/w@rd:5", "100%"])
@pytest.mark.parametrize(
    "form", ["postgres://me:{}@db:5433/x", "postgres://me@db:5433/x?password={}", "postgres://db:5433/x?password={}"]
)
def test_the_host_is_never_taken_from_a_password(form, password):
    url = parse_url("url", form.format(password), Path())
    assert (url.host, url.port, url.database) == ("db", 5433, "x")
    assert (url.password or url.query["password"]) == password


@pytest.mark.parametrize(
    ("text", "words"),
    [("mysql://me:a?b=c@db/x", "unclear where the password ends"), ("mysql://me@db:70000/x", "between 1 and 65535")],
)
def test_what_cannot_be_read_for_sure_is_refused(text, words):
    with pytest.raises(ConfigError, match=words):
        parse_url("url", text, Path())


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("postgres://me@corp:p@ss@db/x?sslmode=require", "postgres://me%40corp:${DB_PASSWORD}@db/x?sslmode=require"),
        ("trino://me@db:443/x?access_token=abc", "trino://me@db:443/x?access_token=${DB_ACCESS_TOKEN}"),
        ("sqlite:///my logs/a@b.db", "sqlite:///my logs/a@b.db"),
    ],
)
def test_secrets_become_variables(text, safe):
    assert with_variables(text, has_password_file=False)[0] == safe
