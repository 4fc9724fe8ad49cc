"""Input series for `promtool test rules`. Each comes from two replicas unless told otherwise."""

MINUTES = 90  # longer than any alert waits
NOW = "0+60x90"  # a timestamp that keeps up with the clock
HOUR, DAY = 3600, 86400

GROUP = {"attribute": "sex", "group": "female"}


def series(name, values, labels=None, *, on=("a", "b"), model="loans", job="fx"):
    """Returns one input series for each replica. `values` is a constant, or a value a minute in promtool's notation."""
    rows = []
    for instance in on:
        every = {"job": job, "instance": instance, "model": model, **(labels or {})}
        matchers = ",".join(f'{key}="{value}"' for key, value in every.items() if value)
        text = values if isinstance(values, str) else f"{values}+0x{MINUTES}"
        rows.append({"series": f"fairness_{name}{{{matchers}}}", "values": text})
    return rows


def withheld(reason, labels=GROUP):
    return [row for w in ("1d", "30d") for row in series("withheld", 1, labels | {"window": w, "reason": reason})]


def unusable(rows, gauge="predictions", reason="unlisted_label"):
    sizes = [("30d", "female", 400), ("30d", "male", 500), ("1d", "male", 10)]
    groups = [
        series(gauge, size, {"window": window, "attribute": attribute, "group": group})
        for attribute in ("sex", "age")
        for window, group, size in sizes
    ]
    return [*series("unusable_rows", rows, {"reason": reason}), *(r for g in groups for r in g)]


def missing(day, month):
    rows = []
    for window, start, share in [("1d", 29 * DAY, day), ("30d", 0, month)]:
        rows += series("window_start_timestamp_seconds", start, {"window": window})
        rows += series("group_share", share, {"window": window, "attribute": "sex", "group": "(missing)"})
    return rows


def silent(seconds, *, bucket=HOUR, complete_after=0):
    return (
        series("last_refresh_timestamp_seconds", 100 * DAY)
        + series("last_prediction_timestamp_seconds", 100 * DAY - seconds)
        + series("bucket_seconds", bucket)
        + series("complete_after_seconds", complete_after)
    )


def refreshed(at, interval=60):
    return series("last_refresh_timestamp_seconds", at) + series("refresh_interval_seconds", interval)


def recounted(age, interval=60):
    every = series("recount_every_seconds", HOUR) + series("refresh_interval_seconds", interval)
    return series("recount_age_seconds", age) + every


def job(status, at=0):
    return series("retrain_last_job_timestamp_seconds", at, {"status": status})


def coverage(**by_group):
    labels = {"window": "1d", "attribute": "sex"}
    return [r for g, share in by_group.items() for r in series("outcome_coverage", share, labels | {"group": g})]
