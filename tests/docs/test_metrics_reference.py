from docs.generate_metrics import PAGE, page


def test_the_metrics_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), "run python -m docs.generate_metrics"
