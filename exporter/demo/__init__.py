"""The `demo` command, in which the ordinary daemon watches a simulated lender."""
