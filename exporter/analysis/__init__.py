"""This package holds the one-off analyses of past periods, audit and backfill, which read straight from the source."""
