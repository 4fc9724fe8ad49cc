"""One migration for each format of the state database. A migration that has been released never changes its effect."""
