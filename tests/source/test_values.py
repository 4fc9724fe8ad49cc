"""The same values are the same groups and classes on every engine."""

import pytest

from exporter.core.errors import ConfigError, ExporterError
from exporter.source.connection import Session
from exporter.source.schema import tables
from tests.stores import DAY, NOW, Raw, at

YESTERDAY = at(NOW - DAY)
PLAIN = {"outcomes": None, "predictions": {"id": None}}


def fill(store, rows, **kinds):
    columns = {"ts": "time", "g": "text", "pred": "int"} | kinds
    store.create("predictions", columns, [(YESTERDAY, *row) for row in rows])


def sizes(store, **model):
    return {name: group["predictions"] for name, group in store.groups(PLAIN | model).items()}


def scored(**predictions):
    return {"outcomes": None, "predictions": {"id": None, "prediction": None, "score": "pred", **predictions}}


def test_spellings_merge_and_different_letters_do_not(store):
    names = [
        "Éa",
        "e\u0301a",
        " ÉA\t",
        "\u00a0éa",
        "ea",
        "NO",
        "no",
        "1",
        "1.0",
        "01",
        "",
        " ",
        None,
        "it's 100% \\ fine",
    ]
    fill(store, [(name, 1) for name in names])
    assert sizes(store) == {"éa": 4, "ea": 1, "no": 2, "1": 2, "01": 1, "(missing)": 3, "it's 100% \\ fine": 1}


@pytest.mark.parametrize(("kind", "yes", "no"), [("bool", True, False), ("float", 1.0, 0.0), ("DECIMAL(4,2)", 1, 0)])
def test_one_and_zero_mean_the_same_in_any_type(store, kind, yes, no):
    fill(store, [(yes, yes), (yes, no), *[(no, no)] * 9, (no, None)], g=kind, pred=kind)
    result = store.audit(PLAIN)
    assert {g["group"]: (g["predictions"], g["selection_rate"]) for g in result["groups"]} == {
        "1": (2, 0.5),
        "0": (9, 0),
    }
    assert result["models"][0]["unusable_rows"]["missing_prediction"] == 1


def test_spellings_that_first_appear_late_are_learned(store, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLE_ROWS", 1)
    values = ["accepté", "ACCEPTÉ ", "accepte\u0301", "refusé", "REFUSÉ", "accepte", "o'clock \\ 5%", ""]
    fill(store, [("a", value) for value in values for _ in range(10 if "é" in value else 1)], pred="text")
    result = store.audit({"outcomes": None, "predictions": {"id": None, "positive": "Accepté", "negative": "refusé"}})
    assert result["groups"][0]["predictions"] == 23
    assert result["models"][0]["unusable_rows"] == {
        "invalid_time": 0,
        "missing_prediction": 1,
        "unlisted_prediction": 2,
    }


def test_a_four_byte_score_meets_its_own_threshold(store):
    single = "FLOAT" if store.engine == "mariadb" else "REAL"
    rows = [("a", Raw(score), Raw("0.7"), Raw("0.7")) for score in ("0.7", "0.69", "0.71", "0.1")]
    fill(store, rows, pred=single, cutoff="float", narrow=single)
    for threshold in (0.7, "cutoff", "narrow"):
        assert store.groups(scored(threshold=threshold))["a"]["selection_rate"] == 0.5
    binned = {"g": {"column": "pred", "bins": [0.7]}}
    assert sizes(store, attributes=binned, **scored(threshold=0.5)) == {"<0.7": 2, ">=0.7": 2}


def test_a_score_beyond_four_bytes_meets_a_four_byte_threshold(store):
    single = "FLOAT" if store.engine == "mariadb" else "REAL"
    fill(store, [("a", score, Raw("0.7")) for score in (1e-200, 0.69, 0.7, 1e50)], pred="float", cutoff=single)
    assert store.groups(scored(threshold="cutoff"))["a"]["selection_rate"] == 0.5


def test_numbers_stored_as_text_compare_as_numbers(store):
    fill(
        store,
        [("9", "0.9"), (" 25 ", "1e-1"), ("100", ".5"), ("64.5", "10"), ("n/a", "0.2"), ("", "oops")],
        pred="text",
    )
    result = store.audit(scored(threshold=0.5) | {"attributes": {"g": {"bins": [25, 65]}}})
    found = {g["group"]: (g["predictions"], g["selection_rate"]) for g in result["groups"]}
    assert found == {"<25": (1, 1), "25 to <65": (2, 0.5), ">=65": (1, 1), "(missing)": (1, None)}
    assert result["models"][0]["unusable_rows"]["unlisted_prediction"] == 1


@pytest.mark.parametrize("store", ["postgres", "duckdb", "trino"], indirect=True)
def test_nan_is_no_score_and_a_tiny_one_does_not_underflow(store):
    nan = Raw("nan()" if store.engine == "trino" else "CAST('NaN' AS DOUBLE PRECISION)")
    fill(store, [("a", nan), *[("a", 1e-200), ("a", 1.0)] * 5], pred="float")
    group = store.groups(scored(threshold=0.5))["a"]
    assert (group["predictions"], group["selection_rate"], group["mean_score"]) == (10, 0.5, 0.5)


def test_a_map_merges_groups_before_they_are_intersected(store):
    rows = [("F", 1, "a & b"), ("female", 0, "a & b"), ("M", 1, "c"), ("M", 1, None), ("x", 0, "c")]
    fill(store, rows, race="text")
    model = {"attributes": {"g": {"map": {"f": "Female", "m": "male"}}, "race": {}}, "intersections": [["race", "g"]]}
    found = {(g["attribute"], g["group"]): g["predictions"] for g in store.audit(PLAIN | model)["groups"]}
    assert {group: n for (name, group), n in found.items() if name == "g"} == {"female": 2, "male": 2, "x": 1}
    both = {group: n for (name, group), n in found.items() if name == "race & g"}
    assert both == {'"a & b" & female': 2, "c & male": 1, "c & x": 1, "(missing)": 1}


def test_awkward_names_and_queries_are_read_as_written(store):
    rows = [(YESTERDAY, "a%", 1), (YESTERDAY, "a%", 0), (YESTERDAY, "b", 1), (YESTERDAY, "x:y", 1)]
    store.create("Order Log", {"Created At": "time", "group": "text", "100% sure": "int"}, rows)
    log, group = store.quote("Order Log"), store.quote("group")
    columns = {"id": None, "time": "created at", "prediction": "100% sure"}
    condition = f"{group} LIKE 'a%' OR {group} = 'x:y' -- not b"
    relations = [
        {"table": "Order Log", "where": condition},
        {"table": None, "query": f"WITH c AS (SELECT * FROM {log}) SELECT * FROM c WHERE {condition}\n;"},
    ]
    for relation in relations:
        found = sizes(store, predictions=columns | relation, attributes={"g": {"sql": f"UPPER({group})"}})
        assert found == {"a%": 2, "x:y": 1}


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_enums_padded_text_and_casts_are_read(store):
    store.execute("CREATE TYPE verdict AS ENUM ('Yes', 'No')")
    fill(store, [("a", "Yes"), ("a", "No"), ("b", "Yes")], g="CHAR(8)", pred="verdict")
    groups = store.groups({"outcomes": None, "predictions": {"id": None, "where": "pred::text <> ''"}})
    assert {name: group["selection_rate"] for name, group in groups.items()} == {"a": 0.5, "b": 1}


def test_an_attribute_with_too_many_values_is_withheld_before_they_are_fetched(store, monkeypatch):
    fill(
        store,
        [(" A" if i % 2 else "a", i % 2, f"person{i}@example.org") for i in range(6)] + [(None, 1, None)],
        mail="text",
    )
    fetched, rows = [], Session.rows
    monkeypatch.setattr(Session, "rows", lambda *given: fetched.append(rows(*given)) or fetched[-1])
    model = {"attributes": {"mail": {}}, "intersections": [["g", "mail"]], "max_groups": 5}
    result = store.audit(PLAIN | model)
    assert "example.org" not in repr(fetched)
    assert [(g["attribute"], g["group"]) for g in result["groups"]] == [("g", "a"), ("g", "(missing)")]
    [error] = result["models"][0]["errors"]
    assert error.startswith("models.m.attributes.mail: has more than 5 groups")
    assert len(store.audit(PLAIN | model | {"max_groups": 6})["groups"]) == 2 + 7 + 7


def test_too_many_segments_are_refused(store):
    fill(store, [("a", 1, customer) for customer in range(4)], customer="int")
    assert len(store.audit(PLAIN | {"split_by": "customer", "max_segments": 4})["groups"]) == 4
    with pytest.raises(ConfigError, match="split_by: has more than 3 values"):
        store.audit(PLAIN | {"split_by": "customer", "max_segments": 3})


def test_a_wrong_column_or_table_gets_a_suggestion(store):
    fill(store, [("a", 1)])
    with pytest.raises(
        ConfigError, match=r'predictions\.prediction: no column "prd" in predictions; did you mean "pred"'
    ):
        store.audit({"outcomes": None, "predictions": {"id": None, "prediction": "prd"}})
    with pytest.raises(
        ConfigError, match=r'predictions\.table: no table or view "prediction"; did you mean "predictions"'
    ):
        store.audit({"outcomes": None, "predictions": {"id": None, "table": "prediction"}})


def test_a_write_smuggled_into_a_query_is_refused(store):
    fill(store, [("a", 1)])
    writes = [
        "DELETE FROM predictions RETURNING *",
        "WITH gone AS (DELETE FROM predictions RETURNING *) SELECT * FROM gone",
        "SELECT * FROM predictions) AS a; COMMIT; DELETE FROM predictions; SELECT * FROM (SELECT * FROM predictions",
    ]
    function = {
        "postgres": "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM predictions RETURNING 1'",
        "mariadb": "CREATE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM other; RETURN 1; END",
    }
    if store.engine in function:
        store.create("other", {"n": "int"}, [(1,)])
        store.execute(function[store.engine])
        writes.append("SELECT * FROM predictions WHERE wipe() = 1")
    for write in writes:
        with pytest.raises(ExporterError, match="(?i)read.only" if "wipe" in write else "query"):
            store.audit({"outcomes": None, "predictions": {"id": None, "table": None, "query": write}})
    assert sizes(store) == {"a": 1}


def test_comments_after_a_final_semicolon_are_read_in_linear_time():
    ruled = f"SELECT ';' AS a; {'-' * 200}\n"
    assert tables.enclosed(ruled) == "(SELECT ';' AS a\n)"
    assert tables.enclosed(ruled + "SELECT 2").endswith("SELECT 2\n)")


def test_a_column_that_is_renamed_while_it_is_watched_is_an_error(sqlite):
    fill(sqlite, [("a", 1), ("b", 0)])
    watch = sqlite.watch(PLAIN)
    watch.refresh()
    sqlite.execute("ALTER TABLE predictions RENAME COLUMN g TO h")
    assert watch.refresh(60).value("fairness_up") == 0


def test_a_group_that_is_not_utf_8_is_counted(sqlite):
    fill(sqlite, [(Raw("CAST(X'E961' AS TEXT)"), 1), ("b", 0)])
    assert sizes(sqlite) == {"\\xe9a": 1, "b": 1}


@pytest.mark.parametrize(
    ("store", "hint"), [("postgres", "write SCHEMA.TABLE"), ("duckdb", '"exports/**/*.parquet"')], indirect=["store"]
)
def test_a_table_that_may_be_elsewhere_gets_a_hint(store, hint):
    fill(store, [("a", 1)])
    with pytest.raises(ConfigError) as raised:
        store.audit({"predictions": {"table": "exports"}})
    assert str(raised.value).endswith(hint)
