"""This package defines the gauges, and writes them in the text formats that Prometheus reads."""
