"""The `check` command, which compares a model's config with its live data and reports what it finds."""
