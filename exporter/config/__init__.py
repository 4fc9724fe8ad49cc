"""The typed schema of the config file, and its loading."""
