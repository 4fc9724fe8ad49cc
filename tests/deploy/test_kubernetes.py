import json
import re

import pytest
from ruamel.yaml import YAML

import exporter
from exporter.config.load import load_config
from tests.deploy.validators import DEPLOY, accepted, attempt

OPERATOR_KINDS = {"ServiceMonitor", "PrometheusRule"}  # Kubernetes' own schema does not describe these


@pytest.fixture(scope="module")
def objects():
    built = accepted("kustomize", "build", DEPLOY / "kubernetes")
    return {item["kind"]: item for item in YAML(typ="safe").load_all(built)}


@pytest.fixture
def pod(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def test_manifests_meet_the_strict_schema_and_a_misspelt_key_does_not(objects, tmp_path):
    text = "\n---\n".join(json.dumps(item) for kind, item in objects.items() if kind not in OPERATOR_KINDS)
    (tmp_path / "good.yaml").write_text(text)
    (tmp_path / "bad.yaml").write_text(text.replace("livenessProbe", "livelinessProbe"))
    assert accepted("kubernetes-validate", "--strict", tmp_path / "good.yaml").count("passed") == 4
    assert attempt("kubernetes-validate", "--strict", tmp_path / "bad.yaml").returncode


def test_the_operators_rules_pass_promtool(objects, tmp_path):
    (tmp_path / "rules.yml").write_text(json.dumps(objects["PrometheusRule"]["spec"]))
    assert re.search(r"[1-9]\d* rules found", accepted("promtool", "check", "rules", tmp_path / "rules.yml"))


def test_the_monitor_reaches_the_container_through_the_service(objects, pod):
    monitor, service = objects["ServiceMonitor"]["spec"], objects["Service"]
    (port,) = service["spec"]["ports"]
    assert monitor["selector"]["matchLabels"] == service["metadata"]["labels"]
    assert monitor["endpoints"][0]["port"] == port["name"]
    assert service["spec"]["selector"] == objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    assert port["targetPort"] == pod["containers"][0]["ports"][0]["name"]


def test_the_config_fits_the_containers_port_and_mounts(objects, pod):
    config = load_config(DEPLOY / "kubernetes/fairness.yaml")
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert config.listen == ("0.0.0.0", container["ports"][0]["containerPort"])
    assert config.state.get_secret_value().startswith(f"sqlite:///{mounts['state']}/")
    assert str(config.sources["warehouse"].password_file.parent) == mounts["secrets"]
    (name,) = objects["ConfigMap"]["data"]
    assert f'"{mounts["config"]}/{name}"]' in (DEPLOY / "Dockerfile").read_text()


def test_the_pod_runs_this_version_as_the_images_user(pod):
    context = pod["securityContext"]
    assert f"USER {context['runAsUser']}:{context['runAsGroup']}\n" in (DEPLOY / "Dockerfile").read_text()
    assert pod["containers"][0]["image"] == f"fairness-exporter:{exporter.__version__}"
