"""One-off reports, straight from the source."""
