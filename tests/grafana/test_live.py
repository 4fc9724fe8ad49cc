"""One run of the demo, with a second exporter beside it, scraped by a real Prometheus."""

import re
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from exporter.core.durations import parse_instant
from exporter.grafana.status_panels import DashboardStatus
from tests.grafana import variety
from tests.grafana.generated import DASHBOARDS, GRAFANA_ALERTS, RULES_FILE, alertmanager_config, panels_of, rules_of
from tests.grafana.queries import Recording, interpolate, unknown_names
from tests.servers import Alertmanager, Exporter, Prometheus, free_port, wait_until

pytestmark = pytest.mark.xdist_group("demo")
each_dashboard = pytest.mark.parametrize("name", DASHBOARDS)
ALERTS = {rule["title"]: rule for rule in rules_of(GRAFANA_ALERTS)}
# The demo has no acceptance and no `person`, and only its rule with a `min` is sure to need attention.
NOT_IN_THE_DEMO = {
    *(f"Rules that need attention / {column}" for column in "FGH"),
    *(f"Accepted disparities / {column}" for column in "AB"),
}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder, port, start = tmp_path_factory.mktemp("live"), free_port(), time.time()
    (folder / "token").write_text(variety.TOKEN)
    demo = Exporter("demo", "--listen", f"127.0.0.1:{port}", "--dir", folder / "demo", port=port)
    other = Exporter("run", "-c", variety.create(folder))
    alertmanager = Alertmanager(alertmanager_config(other, "drifting", folder / "token"))
    prometheus = Prometheus([demo.address, other.address], rule_files=[RULES_FILE], alertmanager=alertmanager)
    with ExitStack() as stack:
        for server in (alertmanager, prometheus, demo, other):
            stack.enter_context(server)
        recording = Recording(prometheus, start)
        yield SimpleNamespace(folder=folder, demo=demo, other=other, alertmanager=alertmanager, recording=recording)


@pytest.fixture(scope="module")
def before_drift(live):
    """The last scrape before the drifting model turned against women, which it then does for ten seconds."""
    scrape = live.other.scrape_until(lambda s: s.value("fairness_breach", model="drifting", group="f") == 0)
    now = int(time.time())
    variety.decide(live.folder, range(now, now + 10), women_approved=10)
    return scrape


@pytest.fixture(scope="module")
def story(live, before_drift):
    """Waits until the demo has promoted a model and has no breach left, and the drifting model is silent."""

    def holds(condition):
        query = condition.replace("DEMO", f'instance="{live.demo.address}"')
        wait_until(lambda: live.recording.prometheus.query(query), 240, every=1, what=condition)

    holds('max(fairness_retrain_jobs{DEMO, status="promoted"}) > 0 and max(fairness_breach{DEMO}) == 0')
    holds('fairness_last_refresh_timestamp_seconds{model="drifting"} - fairness_last_prediction_timestamp_seconds > 30')
    return live.recording


@pytest.fixture(scope="module")
def known(story):
    return story.labels_by_gauge()


def test_a_drift_in_the_database_reaches_alertmanager_whose_webhook_starts_a_job(live, before_drift):
    def jobs(scrape):
        return {s.labels["status"] for s in scrape.select("fairness_retrain_jobs", model="drifting") if s.value}

    def breaches():
        wanted = {"alertname": "FairnessBreach", "model": "drifting"}
        return [a for a in live.alertmanager.alerts() if wanted.items() <= a["labels"].items()]

    assert not jobs(before_drift)
    (alert,) = wait_until(breaches, 90, every=1)
    assert alert["annotations"]["summary"] == "drifting: disparate_impact is past its limit for sex = f"
    live.other.scrape_until(lambda scrape: jobs(scrape) == {"handed_off"})


def test_the_demo_breaches_then_promotes_a_model_then_recovers(live, story):
    def times(condition):
        (series,) = story.run(condition.replace("DEMO", f'instance="{live.demo.address}"'))
        return [at for at, _ in series["values"]]

    fine, breached = (times(f"max(fairness_breach{{DEMO}}) == {value}") for value in (0, 1))
    promoted = times('sum(fairness_retrain_jobs{DEMO, status="promoted"}) > 0')
    assert fine[0] < breached[0] < promoted[0] < fine[-1]
    assert breached[-1] < fine[-1]


def queries_of(dashboard):
    """Each query, with a name for it and the labels that are shown from it."""
    for panel in panels_of(dashboard):
        for target in panel["targets"]:
            legend = target.get("legendFormat", "")
            yield f"{panel['title']} / {legend or target['refId']}", target["expr"], legend
    for note in dashboard["annotations"]["list"]:
        tags = re.sub(r"(\w+)", r"{{\1}}", note.get("tagKeys", ""))
        yield note["name"], note["expr"], note["titleFormat"] + tags


@each_dashboard
def test_dashboards_name_only_gauges_and_labels_that_exist(name, known):
    for title, query, legend in queries_of(DASHBOARDS[name]):
        assert not unknown_names(query, known, re.findall(r"\{\{(\w+)\}\}", legend)), title
    for variable in DASHBOARDS[name]["templating"]["list"][1:]:
        assert not unknown_names(variable["query"], known, re.findall(r"(\w+)\)$", variable["query"]))


def test_alerts_name_only_gauges_and_labels_that_exist(known):
    for name, rule in ALERTS.items():
        shown = re.findall(r"\.Labels\.(\w+)", " ".join(rule["annotations"].values()))
        assert not unknown_names(rule["data"][0]["model"]["expr"], known, shown), name


@pytest.mark.parametrize(
    ("query", "wrong"),
    [
        ("fairness_breech == 1", "fairness_breech"),
        ('fairness_breach{modle="x"}', "modle"),
        ("max by (model, group) (fairness_limit) and fairness_breach", "group"),
        ("fairness_up and on (modle) fairness_breach", "modle"),
    ],
)
def test_a_wrong_name_is_noticed(query, wrong, known):
    assert unknown_names(query, known) == {wrong}


@each_dashboard
def test_every_variable_has_options_and_every_query_returns_data(name, live, story):
    dashboard = DASHBOARDS[name]
    demo = story.choices(dashboard, live.demo.address)
    everywhere = demo + story.choices(dashboard, live.other.address)
    assert all(any(choice[variable] for choice in everywhere) for variable in demo[0])

    # The demo alone must fill these. The others also chart options and faults that it does not have.
    choices = demo if name in ("fairness-overview", "fairness-bias", "fairness-loops") else everywhere
    instances = "|".join({choice["instance"] for choice in choices})
    ruled = {s["metric"]["metric"] for s in story.run(f'fairness_limit{{instance=~"{instances}"}}')}
    wrong = []
    for title, query, _ in queries_of(dashboard):
        limit_of = re.search(r'fairness_limit\{.*metric="(\w+)"', query)
        among = everywhere if title in NOT_IN_THE_DEMO else choices
        if bool(story.first_answer(query, among)) != (not limit_of or limit_of[1] in ruled):
            wrong.append(title)
    assert not wrong


def test_a_segment_with_a_quote_in_its_name_can_be_chosen(live, story):
    dashboard = DASHBOARDS["fairness-model"]
    query = next(query for title, query, _ in queries_of(dashboard) if title.startswith("Predictions /"))
    choices = [choice for choice in story.choices(dashboard, live.other.address) if choice["segment"]]
    answered = {choice["segment"] for choice in choices if story.run(interpolate(query, choice))}
    assert answered == {"côte d'ivoire", 'the "isles"'}


def test_grafanas_rules_find_the_faults_that_were_planted_and_no_others(live, story):
    found = {
        (name.removeprefix("Fairness"), series["metric"].get("model"))
        for name, rule in ALERTS.items()
        for series in story.prometheus.query(rule["data"][0]["model"]["expr"])
    }
    # How the demo's trends stand at this instant is the business of its story.
    trends = ("Suspected", "GapWidening", "FeedbackSignal")
    assert {(alert, model) for alert, model in found if alert not in trends} == {
        ("Breach", "drifting"),
        ("PredictionsStopped", "drifting"),
        ("AcceptanceExpiring", "accepted"),
        ("GroupRenamed", "renamed"),
        ("PeopleRepeat", "panel"),
        ("UnusableRows", "garbled"),
        ("GroupWithheld", "garbled"),
        ("RuleNotJudged", "garbled"),
        ("MissingGroupSurge", "anonymous"),
        ("OutcomesWithheld", "selective"),
        ("RuleNotJudged", "selective"),
        ("OutcomesStopped", "unlabelled"),
        ("RuleNotJudged", "unlabelled"),
        ("PredictionsStopped", "silent"),
        ("RefreshFailing", "broken"),
    }


def test_the_overview_gives_each_model_its_state_and_green_only_to_the_sound(live, story):
    overview = DASHBOARDS["fairness-overview"]
    (panel,) = (panel for panel in panels_of(overview) if panel["title"] == "State over time")
    (choice,) = story.choices(overview, live.other.address)
    words = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]
    answer = story.prometheus.query(interpolate(panel["targets"][0]["expr"], choice))
    assert {series["metric"]["model"]: words[series["value"][1]]["text"] for series in answer} == {
        "everything": "Within limits",
        "tiers": "Within limits",
        "anonymous": "Within limits",
        "renamed": "Within limits",
        "panel": "Within limits",
        "accepted": "Accepted",
        "prices": "Nothing judged",
        "garbled": "Withheld",
        "selective": "Withheld",
        "unlabelled": "Withheld",
        "silent": "Predictions stopped",
        "broken": "Refresh failing",
        "drifting": "Breach",
    }


def test_an_accepted_disparity_is_shown_with_its_own_limit_and_date_in_every_segment(live, story):
    dashboard = DASHBOARDS["fairness-model"]
    choice = next(each for each in story.choices(dashboard, live.other.address) if each["model"] == "accepted")
    queries = {title: query for title, query, _ in queries_of(dashboard)}

    def column(letter, group):
        answer = story.prometheus.query(interpolate(queries[f"Rules / {letter}"], choice))
        return [float(series["value"][1]) for series in answer if series["metric"]["group"] == group]

    until = parse_instant(variety.MODELS["accepted"]["accepted"][0]["until"])
    assert column("A", "f") == [DashboardStatus.ACCEPTED] * 2
    assert (column("E", "f"), column("E", "m")) == ([0.3] * 2, [0.8] * 2)
    assert (column("G", "f"), column("G", "m")) == ([1000 * until] * 2, [])


def test_prometheus_evaluates_every_rule_without_error(story):
    rules = rules_of(story.prometheus.api("rules"))
    assert {rule["name"]: rule["health"] for rule in rules} == dict.fromkeys(ALERTS, "ok")
