"""Holds a model's config against its live data, and says what it finds."""
