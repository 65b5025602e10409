"""The shares and counts on which verdicts turn. Standard library only, since logs are judged by them too."""

from oomdoctor.units import GIB, MIB

# A request for half the card leaves no room for its own input and output, whatever else the program does.
OVERSIZED_SHARE = 0.5
# Stranded cache below a tenth of the card is the slack that every run has.
FRAGMENTATION_SHARE = 0.10
# Memory outside PyTorch leads from this share of the card, and is worth a mention from the lower one.
EXTERNAL_SHARE = 0.30
EXTERNAL_NOTABLE_SHARE = 0.15
# The CUDA context and its libraries take up to this much on any card: it is nobody's fault.
CONTEXT_BYTES = 3 * GIB // 2
# A driver may refuse while it reports slightly more free memory than was asked for.
DRIVER_SLACK = 256 * MIB
