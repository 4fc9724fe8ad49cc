"""The values, counts, durations and errors that every other package shares."""
