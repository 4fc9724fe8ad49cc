"""Decides whether a candidate is a better model than the live one, from their predictions on the same rows."""
