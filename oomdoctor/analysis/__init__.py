"""Facts about an incident, without verdicts."""
