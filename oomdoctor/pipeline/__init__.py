"""Takes files to diagnoses, for the command line, the service and the handler's report alike."""

from oomdoctor.pipeline.batch import Batch, Progress, diagnose

__all__ = ["Batch", "Progress", "diagnose"]
