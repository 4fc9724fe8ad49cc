"""TLS, on the real server, and its reload in the real daemon."""

import json
import signal
import ssl

import pytest
from pydantic import SecretStr

from exporter.config.load import parse_config
from exporter.core.errors import ConfigError
from exporter.daemon.http.app import Users
from exporter.daemon.http.server import tls_context
from exporter.daemon.publisher import Publisher
from tests.daemon.http.serving import ask, basic, certify, hashed, serving
from tests.report.logs import create
from tests.servers import Command, Prometheus, wait_until


@pytest.fixture
def files(tmp_path):
    return certify(tmp_path, "server")


@pytest.fixture
def context(sqlite):
    def context(settings):
        return tls_context(parse_config(sqlite.document(tls_server_config=settings), sqlite.folder).tls_server_config)

    return context


def trusting(files, own=None):
    client = ssl.create_default_context(cafile=files["cert_file"])
    if own:
        client.load_cert_chain(own["cert_file"], own["key_file"])
    return client


def is_served(server, client):
    try:
        return "fairness_build_info" in ask(server.address.port, "/metrics", tls=client).text
    except OSError:
        return False


def test_with_tls_plain_http_is_not_served(files, context, state):
    with serving(Publisher(), state, tls=context(files)) as server:
        assert not is_served(server, None)
        assert is_served(server, trusting(files))


def test_prometheus_scrapes_with_tls_and_a_password(files, context, state):
    users = Users()
    users.replace({"prom": SecretStr(hashed("secret"))})
    scrape = {
        "scheme": "https",
        "tls_config": {"ca_file": files["cert_file"]},
        "basic_auth": {"username": "prom", "password": "secret"},
    }
    with (
        serving(Publisher(), state, users=users, tls=context(files)) as server,
        Prometheus([str(server.address)], scrape=scrape) as prometheus,
    ):
        assert wait_until(lambda: prometheus.query("fairness_build_info"))[0]["value"][1] == "1"


def test_tls_can_be_switched_on_and_off_while_the_server_runs(files, context, state):
    with serving(Publisher(), state) as server:
        server.tls = context(files)
        assert (is_served(server, trusting(files)), is_served(server, None)) == (True, False)
        server.tls = None
        assert is_served(server, None)


@pytest.mark.parametrize(("least", "served"), [("TLS12", True), ("TLS13", False)])
def test_min_version_turns_older_clients_away(files, context, state, least, served):
    old = trusting(files)
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    with serving(Publisher(), state, tls=context(files | {"min_version": least})) as server:
        assert is_served(server, old) == served
        assert is_served(server, trusting(files))


@pytest.mark.parametrize(
    ("kind", "anonymous"), [("RequireAndVerifyClientCert", False), ("VerifyClientCertIfGiven", True)]
)
def test_client_certificates_are_verified(files, context, state, tmp_path, kind, anonymous):
    known, stranger = certify(tmp_path, "known"), certify(tmp_path, "stranger")
    settings = files | {"client_ca_file": "known.crt", "client_auth_type": kind}
    with serving(Publisher(), state, tls=context(settings)) as server:
        assert [is_served(server, trusting(files, own)) for own in (known, stranger, None)] == [True, False, anonymous]


def test_an_intermediate_authority_vouches_for_its_own_clients_alone(files, context, state, tmp_path):
    root = certify(tmp_path, "root")
    ours, theirs = (certify(tmp_path, name, issuer=root) for name in ("ours", "theirs"))
    clients = certify(tmp_path, "known", issuer=ours), certify(tmp_path, "stranger", issuer=theirs)
    settings = files | {"client_ca_file": "ours.crt", "client_auth_type": "RequireAndVerifyClientCert"}
    with serving(Publisher(), state, tls=context(settings)) as server:
        assert [is_served(server, trusting(files, own)) for own in clients] == [True, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key_file": None}, "key_file: required"),
        ({"cert_file": "absent.crt"}, "cert_file: cannot read .*absent.crt"),
        ({"key_file": "other.key"}, "key values mismatch"),
        ({"cert_file": "server.key"}, "give a PEM certificate"),
        ({"cert_file": "locked.crt", "key_file": "locked.key"}, "key_file: the key is encrypted"),
        ({"client_ca_file": "other.crt"}, "client_auth_type: with client_ca_file"),
        ({"client_auth_type": "RequireAndVerifyClientCert"}, "client_ca_file: required"),
        ({"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "other.key"}, "holds no certificate"),
        ({"client_auth_type": "RequireAnyClientCert"}, "client_auth_type: must be"),
        ({"cipher_suites": ["any"]}, "cipher_suites: unknown key"),
    ],
)
def test_settings_that_cannot_work_are_refused(files, context, tmp_path, changes, message):
    certify(tmp_path, "other")
    certify(tmp_path, "locked", passphrase="secret")
    with pytest.raises(ConfigError, match=f"^tls_server_config.*{message}"):
        context(files | changes)


def test_an_empty_section_does_not_mean_plain_http(context):
    with pytest.raises(ConfigError, match="cert_file: required"):
        context({})


def test_sighup_takes_a_renewed_certificate_and_new_users_but_not_a_broken_one(sqlite, files, tmp_path):
    create(sqlite)
    path = tmp_path / "fairness.yaml"
    daemon = Command("run", "-c", path)

    def configure(password):
        users = {"prom": hashed(password)}
        path.write_text(
            json.dumps(sqlite.document(listen=daemon.address, tls_server_config=files, basic_auth_users=users))
        )

    def status(password, client):
        return ask(daemon.port, "/metrics", basic("prom", password), tls=client).status

    configure("old")
    with daemon:
        daemon.wait_for_log(f"https://{daemon.address}")
        first = trusting(files)
        assert status("old", first) == 200
        second = trusting(certify(tmp_path, "server"))
        configure("new")
        daemon.signal(signal.SIGHUP)
        daemon.wait_for_log("reloaded")
        assert (status("old", second), status("new", second)) == (401, 200)
        with pytest.raises(ssl.SSLCertVerificationError):
            status("new", first)
        (tmp_path / "server.crt").write_text("half written")
        configure("newer")
        daemon.signal(signal.SIGHUP)
        daemon.wait_for_log("The old config is still running")
        assert (status("newer", second), status("new", second)) == (401, 200)
        assert "Traceback" not in daemon.log
        assert daemon.stop() == 0
