"""The gauges, and the text formats in which Prometheus reads them."""
