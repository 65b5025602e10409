"""Incidents and diagnoses in a SQL database."""
