"""The cache of counts, and how it is kept up to date."""
