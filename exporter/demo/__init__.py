"""A simulated lender, watched by the ordinary daemon."""
