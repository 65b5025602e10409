"""From what `torch.cuda.memory._snapshot()` returns, in any version, to validated columns."""

from oomdoctor.readers.snapshot.assemble import snapshot_from_raw

__all__ = ["snapshot_from_raw"]
