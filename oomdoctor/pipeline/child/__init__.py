"""Runs work on untrusted files in child processes that are limited in memory and time.

Reading a crafted file can hang, crash or exhaust the process that does it, though it runs no code. So only bounded
JSON comes back, and a child's death is one more refusal.
"""

from oomdoctor.pipeline.child.allowance import Allowance, usable_cores
from oomdoctor.pipeline.child.inside import Job, Parent, Work, own_fault
from oomdoctor.pipeline.child.launchers import can_fork
from oomdoctor.pipeline.child.supervisor import parse_answer, run_jobs

__all__ = ["Allowance", "Job", "Parent", "Work", "can_fork", "own_fault", "parse_answer", "run_jobs", "usable_cores"]
