"""The words, tables and charts that people read, in `audit` and on the status page."""
