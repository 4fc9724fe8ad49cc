"""The `init` command drafts a config that loads, and marks each of its guesses."""

import duckdb
import pytest
from ruamel.yaml import YAML
from sqlalchemy import make_url

from exporter.config.load import load_config
from tests.cli.logs import ago
from tests.stores import DAY

N = 600


def cycle(*values):
    return [values[i % len(values)] for i in range(N)]


def create(store, table, **columns):
    """Creates a table. Each keyword gives one column as its type and its values."""
    rows = zip(*(values for _, values in columns.values()), strict=True)
    store.create(table, {name: kind for name, (kind, _) in columns.items()}, list(rows))


def base():
    return {"id": ("int", range(N)), "created_at": ("time", cycle(ago(1), ago(35))), "sex": ("text", cycle(*"FMM"))}


@pytest.fixture
def init(cli, tmp_path, monkeypatch):
    """Runs `init`, and returns the model that it drafts and the text of the config.

    The config must load, and `check` must then end with `status`.
    """

    def run(url, *options, table="log", status=0):
        monkeypatch.setenv("DB_PASSWORD", make_url(url).password or "")
        result = cli("init", url, "--table", table, *options)
        assert result.returncode == 0, result
        (tmp_path / "fairness.yaml").write_text(result.stdout)
        [model] = load_config(tmp_path / "fairness.yaml").models.values()
        checked = cli("check")
        assert checked.returncode == status, (result.stdout, checked)
        assert "still has guesses marked CONFIRM" in checked.stdout
        return model, result.stdout

    return run


def marked(text):
    return {line.split(":")[0].strip("# ") for line in text.splitlines() if "# CONFIRM:" in line}


def test_a_usual_log_is_understood_on_every_engine(store, init):
    create(
        store,
        "log",
        **base(),
        updated_at=("time", cycle(ago(0.5))),
        birth_date=("time", cycle(ago(9000))),
        email=("text", [f"person{i}@example.com" for i in range(N)]),
        approved_by=("text", cycle("Ann Smith", "Bo Jones")),
        race=("text", [*cycle("White", "Black", "Asian", "White")[1:], "Ann Smith"]),
        age=("int", [18 + i % 60 for i in range(N)]),
        account_age_days=("int", range(N)),
        tenant=("text", ["Smith & Co"] * (N // 2) + ["Jones Ltd"] * (N // 2)),
        model_version=("text", cycle("1.10")),
        decision=("text", cycle("Approve", "decline", "REFER", "approve ", "approve")),
        probability=("float", [i / N for i in range(N)]),
    )
    create(
        store,
        "results",
        id=("int", range(N)),
        log_id=("int", range(N)),
        defaulted=("bool", cycle(False, True, True, False, False)),
        loaded_at=("time", cycle(ago(0.5))),
    )
    model, text = init(store.url, "--outcomes-table", "results")
    stored, outcomes = model.predictions, model.outcomes
    assert (stored.id, stored.time, stored.prediction) == ("id", "created_at", "decision")
    assert (stored.score, stored.version, model.split_by) == ("probability", "model_version", "tenant")
    assert stored.value_lists == ({"approve"}, {"decline", "refer"})
    assert (outcomes.id, outcomes.label, outcomes.inserted_at) == ("log_id", "defaulted", "loaded_at")
    assert (model.favorable, outcomes.value_lists, outcomes.observed_when) == ("positive", ({"0"}, {"1"}), "always")
    assert list(model.groupings) == ["sex", "race", "age", "race & sex"]
    assert model.attributes["age"].bins == (25, 40, 65)
    assert {"favorable", "matures_after", "observed_when", "split_by"} == marked(text)
    assert not any(private in text.lower() for private in ("smith", "jones", "example.com", "test-password"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_are_read_through_duckdb(init, tmp_path, suffix):
    rows = f"SELECT i AS id, TIMESTAMP '{ago(1)}' AS ts, i % 2 AS gender, i % 3 = 0 AS hired_pred FROM range(200) t(i)"
    duckdb.execute(f"COPY ({rows}) TO '{tmp_path}/part-1.{suffix}'")
    model, _ = init("duckdb://", table=f"part-*.{suffix}")
    assert (model.predictions.time, model.predictions.prediction) == ("ts", "hired_pred")


@pytest.mark.parametrize(
    ("name", "values", "favorable", "positive"),
    [
        ("approved", (1, 0), "positive", {"1"}),
        ("isFlagged", ("Y", "N"), "negative", {"1"}),
        ("predicted_default", (1, 0), "negative", {"1"}),
        ("prediction", ("legit", "fraud"), "negative", {"fraud"}),
        ("prediction", ("not fraud", "fraud"), "negative", {"fraud"}),
        ("action", ("allow", "block", "review"), "negative", {"block", "review"}),
        ("status", ("rejected", "not selected", "shortlisted"), "positive", {"shortlisted"}),
    ],
)
def test_the_favorable_side_follows_the_words_and_is_always_marked(sqlite, init, name, values, favorable, positive):
    kind = "int" if values == (1, 0) else "text"
    create(sqlite, "log", **base(), veteran_flag=("int", cycle(1, 0)), **{name: (kind, cycle(*values))})
    model, text = init(sqlite.url)
    assert (model.predictions.prediction, model.favorable, model.predictions.value_lists[0]) == (
        name,
        favorable,
        positive,
    )
    assert marked(text) == {"favorable"}


def test_a_score_for_the_other_class_is_left_out(sqlite, init):
    create(sqlite, "log", **base(), approved=("int", cycle(1, 0)), default_probability=("float", cycle(0.1, 0.9)))
    assert init(sqlite.url)[0].predictions.score is None


def test_a_score_alone_gets_a_marked_threshold_and_an_id_is_no_epoch(sqlite, init):
    moment = int(ago(1).timestamp())
    columns = {"account": ("int", range(moment - N, moment)), "event_ms": ("int", cycle((moment - DAY) * 1000))}
    create(
        sqlite, "log", **columns, sex=base()["sex"], risk_score=("float", cycle(0.1, 0.9)), label=("int", cycle(0, 1))
    )
    model, text = init(sqlite.url)
    assert (model.predictions.time, model.predictions.threshold, model.favorable) == ("event_ms", 0.5, "negative")
    assert model.outcomes.value_lists == ({"0"}, {"1"})
    assert "threshold" in marked(text)


def test_labels_that_do_not_say_what_they_mean_are_left_as_a_comment(sqlite, init):
    create(sqlite, "log", **base(), pred=("int", cycle(1, 0)), label=("text", cycle("A", "B")))
    model, text = init(sqlite.url)
    assert model.outcomes is None
    restored = YAML(typ="safe").load(text.replace("\n    # ", "\n    "))
    assert restored["models"]["log"]["outcomes"]["label"] == "label"


def test_those_who_gave_no_answer_are_missing_and_a_birth_date_is_pointed_out(sqlite, init):
    race = cycle("White", "Black", "Decline to self-identify", "NOT_PROVIDED", "Not Hispanic")
    create(sqlite, "log", **base(), pred=("int", cycle(1, 0)), race=("text", race), dob=("time", cycle(ago(9000))))
    model, text = init(sqlite.url)
    assert model.attributes["race"].map == {"decline to self-identify": "(missing)", "not_provided": "(missing)"}
    assert "# age: {sql: YEARS" in text


@pytest.mark.parametrize(
    ("statuses", "label", "absent"),
    [(("accepted", "rejected", "open"), None, "favorable"), (("fraud", "legit"), "status", "unknown")],
)
def test_the_status_of_a_case_is_no_label(sqlite, init, statuses, label, absent):
    create(sqlite, "log", **base(), flagged=("int", cycle(1, 0)))
    create(sqlite, "chargebacks", log_id=("int", range(N)), status=("text", cycle(*statuses)))
    outcomes = init(sqlite.url, "--outcomes-table", "chargebacks")[0].outcomes
    assert (outcomes.label, outcomes.absent_means) == (label, absent)


def test_spellings_of_one_answer_stay_in_one_list(sqlite, init):
    create(sqlite, "log", **base(), pred=("text", cycle("no", "no", "n", "yes", "Y", "maybe")), y=("int", cycle(1, 0)))
    assert init(sqlite.url)[0].predictions.value_lists == ({"1"}, {"0", "maybe"})


def test_a_folder_of_files_names_the_model_and_an_account_is_a_segment(init, tmp_path):
    rows = (
        f"SELECT DATE '{ago(1):%F}' AS day, i % 3 AS sex, i % 2 AS account_name, i % 5 = 0 AS pred FROM range(600) t(i)"
    )
    duckdb.execute(f"COPY ({rows}) TO '{tmp_path}/exports' (FORMAT parquet, PARTITION_BY (sex))")
    model, text = init("duckdb://", table="exports/*/*.parquet")
    assert model.split_by == "account_name"
    assert "\n  exports:\n" in text


def test_odd_names_and_values_come_back_as_they_are(sqlite, init):
    values = [
        "010",
        "1.10",
        "null",
        "a: b #c",
        'say "x"\\',
        "${home}",
        "${a:-b}",
        "[x], {y}",
        "é\u2028\x1b.",
        "*z",
        "~",
    ]
    names = ["Created: At #1", "prediction ${HOME}\n- x", "sex, 'as given' ${HOME}"]
    columns = [("time", cycle(ago(1))), ("text", cycle(*values)), ("text", cycle("NO", "x\ny: z"))]
    create(sqlite, "My: log", **dict(zip(names, columns, strict=True)))
    model, text = init(sqlite.url, table="My: log")
    assert [model.predictions.time, model.predictions.prediction, *model.attributes] == names
    assert model.predictions.value_lists[0] | model.predictions.value_lists[1] == set(values)
    assert "positive" in marked(text)


def test_a_table_with_nothing_to_go_by_still_loads_and_shows_no_value(sqlite, init):
    create(sqlite, "log", a=("int", range(N)), b=("text", cycle("Ann Smith", "Bo Jones")))
    _, text = init(sqlite.url, status=2)
    assert marked(text) == {"favorable", "time", "prediction", "attributes"}
    assert "smith" not in text.lower()


@pytest.mark.parametrize("store", ["sqlite", "postgres", "duckdb"], indirect=True)
def test_empty_tables_are_guessed_by_their_names(store, init):
    store.create("log", {"id": "int", "created_at": "time", "sex": "text", "age": "int", "approved": "bool"})
    store.create("results", {"log_id": "int", "repaid": "bool"})
    model, _ = init(store.url, "--outcomes-table", "results")
    assert (model.predictions.time, model.predictions.prediction) == ("created_at", "approved")
    assert (model.outcomes.id, model.attributes["age"].bins) == ("log_id", (25, 40, 65))


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_a_password_file_is_named_and_odd_types_are_passed_over(store, init, postgres):
    uuids = [f"00000000-0000-0000-0000-{i:012}" for i in range(N)]
    odd = {"prediction_raw": ("json", cycle("{}")), "sex_history": ("text[]", cycle("{}")), "id": ("uuid", uuids)}
    create(store, "log", **base() | odd, approved=("bool", cycle(True, False)))
    create(store, "results", prediction_id=("uuid", uuids), repaid=("bool", cycle(True, False)))
    (store.folder / "secret").write_text(postgres.password + "\n")
    url = store.url.replace(f":{postgres.password}", "")
    model, text = init(url, "--password-file", "secret", "--outcomes-table", "results")
    assert (model.predictions.prediction, model.outcomes.id) == ("approved", "prediction_id")
    assert "password_file: secret" in text
    assert postgres.password not in text


def repeating(people=150):
    return ("text", [f"secret-{i % people}" for i in range(N)])


@pytest.mark.parametrize(
    ("name", "is_guess"),
    [("customer_id", True), ("AccountID", True), ("patient", False), ("userid", False), ("email_address", False)],
)
def test_a_repeating_person_is_proposed_and_never_shown(sqlite, init, name, is_guess):
    create(sqlite, "log", **base(), approved=("int", cycle(1, 0)), **{name: repeating()})
    model, text = init(sqlite.url)
    assert (model.predictions.id, model.predictions.person, model.split_by) == ("id", name, None)
    assert ("person" in marked(text)) == is_guess
    assert "600 rows seen are of 150 people" in text
    assert "secret" not in text


@pytest.mark.parametrize(
    ("name", "values"), [("customer_age", 150), ("user_agent", 150), ("reviewer_email", 20), ("member", 2)]
)
def test_other_columns_about_people_are_no_person(sqlite, init, name, values):
    create(sqlite, "log", **base(), approved=("int", cycle(1, 0)), **{name: repeating(values)})
    assert "person:" not in init(sqlite.url)[1]


def test_an_individual_comes_before_what_may_be_an_organisation(sqlite, init):
    create(sqlite, "log", **base(), pred=("int", cycle(1, 0)), client_id=repeating(20), candidate_id=repeating(500))
    model, text = init(sqlite.url)
    assert model.predictions.person == "candidate_id"
    assert "person" in marked(text)
    assert "or is it client_id?" in text


def test_a_customer_who_has_not_repeated_yet_is_no_prediction_id(sqlite, init):
    columns = base()
    columns["customer_id"] = columns.pop("id")
    create(sqlite, "log", **columns, approved=("int", cycle(1, 0)))
    model, text = init(sqlite.url)
    assert (model.predictions.id, model.predictions.person) == (None, None)
    assert "# person: customer_id" in text


@pytest.mark.parametrize("people", [150, N])
@pytest.mark.parametrize("name", ["customer_id", "user"])
def test_a_person_on_whom_outcomes_are_joined_is_also_the_id(sqlite, init, name, people):
    who = {name: ("int", [i % people for i in range(N)])}
    create(sqlite, "customer_scores", **base(), approved=("int", cycle(1, 0)), **who)
    create(sqlite, "results", id=("int", range(N)), **{name: ("int", range(N))}, repaid=("int", cycle(1, 1, 0)))
    model, _ = init(sqlite.url, "--outcomes-table", "results", table="customer_scores")
    assert (model.predictions.id, model.predictions.person, model.outcomes.id) == (name, name, name)


def test_outcomes_are_joined_on_the_predictions_own_id_where_they_hold_both(sqlite, init):
    create(sqlite, "log", **base(), approved=("int", cycle(1, 0)), customer_id=repeating())
    create(sqlite, "results", customer_id=repeating(), prediction_id=("int", range(N)), repaid=("int", cycle(1, 1, 0)))
    model, _ = init(sqlite.url, "--outcomes-table", "results")
    assert (model.predictions.id, model.predictions.person, model.outcomes.id) == ("id", "customer_id", "prediction_id")
