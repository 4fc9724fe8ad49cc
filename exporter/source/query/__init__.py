"""Writes the SQL that selects and counts predictions, collects what it returns, and checks that against the config."""
