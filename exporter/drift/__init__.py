"""Rules, breaches, trends and loop signals. Pure: counts and earlier alarms in, a snapshot and alarms out."""
