"""What only the living process knows: who holds the GPU's memory, and how training is set up.

Nothing here may run the program's code, allocate on the GPU, or keep a reference once it has returned.
"""

from oomdoctor.handler.objects.collect import collect

__all__ = ["collect"]
