"""The bucketed counts, and the plan of what to fetch next."""
