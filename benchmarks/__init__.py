"""Benchmarks. Each is run from the checkout as `python -m benchmarks.NAME`, and prints a Markdown table."""
