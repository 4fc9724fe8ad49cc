import sys

from exporter.config.load import load_config
from tests.deploy.validators import DEPLOY, accepted, attempt

UNIT = DEPLOY / "systemd/fairness-exporter.service"


def complaints(folder, text):
    # The program must exist. A misspelt key is only a warning, so the exit status would not do.
    (folder / UNIT.name).write_text(text.replace("/opt/fairness-exporter/bin/fairness-exporter", sys.executable))
    result = attempt("systemd-analyze", "verify", folder / UNIT.name)
    return result.returncode, [line for line in result.stderr.splitlines() if UNIT.name in line]


def test_the_unit_verifies_and_a_misspelt_key_does_not(tmp_path):
    assert complaints(tmp_path, UNIT.read_text()) == (0, [])
    assert complaints(tmp_path, UNIT.read_text().replace("ProtectHome", "ProtectHomes"))[1]


def test_the_units_exposure_is_at_most_1_5_of_10():
    assert "Overall exposure" in accepted("systemd-analyze", "security", "--offline=true", "--threshold=15", UNIT)


def test_the_config_uses_the_folders_that_systemd_provides(monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/fairness-exporter")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", "/run/credentials/unit")
    config = load_config(DEPLOY / "systemd/fairness.yaml")
    assert config.state.get_secret_value() == "sqlite:////var/lib/fairness-exporter/state.db"
    assert f"LoadCredential={config.sources['warehouse'].password_file.name}:" in UNIT.read_text()
