"""This package renders results for people: the formats of `audit`, and the contents of the status page."""
