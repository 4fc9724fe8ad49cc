"""Rules, breaches, trends and feedback signals. Counts and earlier alarms go in, and an evaluation comes out."""
