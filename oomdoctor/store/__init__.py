"""Incidents, their diagnoses and their groups in SQLite or PostgreSQL, and the files that they came from."""

from oomdoctor.store.best_effort import save_or_warn, warm_up

__all__ = ["save_or_warn", "warm_up"]
