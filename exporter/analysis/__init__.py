"""One-off analyses of past periods, read straight from the source."""
