"""The data of the three examples, as rows, so that a test can also count them by itself."""

import random
import time

from tests.stores import DAY, HOUR, at


def _when(rng, days):
    """Returns an age in days and a time. It is never within a day of a window's edge, so its side is plain."""
    age = rng.choice(days)
    while age in (29, 30, 59, 60, 89, 90, 119, 120, 364, 365, 366):
        age = rng.choice(days)
    return age, int(time.time() - age * DAY - rng.uniform(HOUR, 23 * HOUR))


def lender(store):
    rng, rows = random.Random(1), []
    for number in range(1, 12_001):
        age_days, moment = _when(rng, range(130))
        sex = rng.choice(["female", "male"])
        approved = rng.random() < (0.42 if sex == "female" else 0.65)
        rows.append(
            {
                "days": age_days,
                "row": (number, at(moment), f"p{number}@example.com", sex, rng.randint(18, 80)),
                "group": sex,
                "decision": "approve" if approved else rng.choice(["decline", "decline", "refer"]),
                "defaulted": rng.random() < 0.1 if approved and age_days > 70 else None,
            }
        )
    columns = {"id": "BIGINT PRIMARY KEY", "created_at": "timestamptz", "email": "text", "sex": "text", "age": "int"}
    store.create("applications", columns | {"decision": "text"}, [(*r["row"], r["decision"]) for r in rows])
    ended = [r for r in rows if r["defaulted"] is not None]
    store.create(
        "repayments",
        {"id": "int", "application_id": "int", "defaulted": "bool", "loaded_at": "timestamptz"},
        [(n, r["row"][0], r["defaulted"], at(time.time() - (r["days"] - 70) * DAY)) for n, r in enumerate(ended, 1)],
    )
    return rows


def fraud(store):
    rng, rows = random.Random(2), []
    for number in range(20_000):
        days, moment = _when(rng, range(65))
        age, stolen = rng.randint(18, 85), rng.random() < 0.04
        score = round(min(1, rng.random() * 0.82 + 0.4 * stolen + 0.08 * (age >= 65)), 3)
        rows.append(
            {
                "days": days,
                "row": (f"txn_{number:06x}", moment * 1000 + rng.randrange(1000), rng.randrange(9000), age, score),
                "group": "<25" if age < 25 else "25 to <40" if age < 40 else "40 to <65" if age < 65 else ">=65",
                "flagged": score >= 0.8,
                "charged_back": stolen and score < 0.8 and days > 20,
            }
        )
    columns = {"txn_id": "VARCHAR(20) PRIMARY KEY", "scored_at_ms": "int", "customer_id": "int"}
    store.create("payments", columns | {"customer_age": "int", "fraud_score": "float"}, [r["row"] for r in rows])
    disputed = [(n, r["row"][0], rng.choice(["10.4", "4837"])) for n, r in enumerate(rows) if r["charged_back"]]
    store.create("chargebacks", {"id": "int", "txn_id": "VARCHAR(20)", "reason_code": "text"}, disputed)
    return rows


def hiring(folder):
    """Writes screenings.csv, sorted by customer as exports often are."""
    rng, rows = random.Random(3), []
    lines = ["Candidate ID,Candidate Name,Customer,Screened On,Gender,Ethnicity,Shortlisted"]
    for number in range(40 * 2000):
        customer, (days, moment) = f"customer-{number // 2000 + 1:02}", _when(rng, range(400))
        gender = rng.choice(["Female", "Male"])
        ethnicity = rng.choices(["White", "Black", "Hispanic", "Asian", ""], [50, 18, 18, 10, 4])[0]
        chosen = rng.random() < (0.2 if (customer, gender) == ("customer-07", "Female") else 0.4)
        rows.append({"days": days, "segment": customer, "group": gender.lower(), "chosen": chosen})
        cells = (
            number,
            f"Candidate {number}",
            customer,
            at(moment).date(),
            gender,
            ethnicity,
            "yes" if chosen else "no",
        )
        lines.append(",".join(map(str, cells)))
    (folder / "screenings.csv").write_text("\n".join(lines) + "\n")
    return rows
