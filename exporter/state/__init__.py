"""The only code that knows our own tables."""
