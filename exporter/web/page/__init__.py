"""The status page, and the parts that it shares with the HTML report."""
