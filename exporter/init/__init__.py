"""The `init` command, which inspects a table and drafts a config for it."""
