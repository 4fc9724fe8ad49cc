"""Guesses a first config from what a table holds."""
