"""The SQL that selects and counts predictions, and the checks on what it returns."""
