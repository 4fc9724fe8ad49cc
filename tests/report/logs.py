"""Prediction logs whose numbers can be worked out by hand, and ways to read them off a page."""

from tests.stores import DAY, NOW, at

COLUMNS = {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int", "part": "text"}
SCRIPT = "<script>alert(1)</script>"


def daily(group, approved, of, days=range(20), part="", labelled=True):
    """On each of these days before now, `approved` of `of`. Every other prediction has a favorable outcome."""
    return [
        (0, at(NOW - day * DAY - 7200), group, int(row < approved), row % 2 if labelled else None, part)
        for day in days
        for row in range(of)
    ]


def create(store, *parts):
    store.create("predictions", COLUMNS, [(n, *row[1:]) for n, row in enumerate(row for p in parts for row in p)])


def create_unfair(store):
    """Favorable rates of 0.8, 0.4 and 0.76, and a group of four people."""
    create(store, daily("men", 40, 50), daily("women", 20, 50), daily(SCRIPT, 38, 50), daily("tiny", 1, 4, [3]))


def cell(within, group, column):
    """The words in the first table cell with this row and column."""
    return within.locator("table").evaluate_all(
        """(tables, [group, column]) => {
            for (const table of tables) {
                const index = [...table.rows[0].cells].findIndex(c => c.firstChild.textContent === column);
                const row = [...table.rows].find(r => r.cells[0].textContent === group);
                if (index > 0 && row) return row.cells[index].innerText.split(/\\s+/).join(" ");
            }
        }""",
        [group, column],
    )


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
