"""Seeded training programs whose cause of failure is known, and the scoring of oomdoctor on them."""
