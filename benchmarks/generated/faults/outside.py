"""The program is sound, and would fit if it had the card to itself. `sizing` takes the room away."""

from benchmarks.generated.draft import Draft
from benchmarks.generated.faults.fault import Catalogue
from benchmarks.generated.loops import FORWARD_ONLY, FRAMEWORKS, HANDWRITTEN, TRAINING

FAULTS = Catalogue(regimes=(*TRAINING, *FORWARD_ONLY), structures=(*HANDWRITTEN, *FRAMEWORKS))
# A snapshot does not say how large the card is, so bare this is a small card.
EXTERNAL = {"cause": "external", "sizing": "crowded", "fixes": ("free_the_card",), "bare_also": ("capacity", "unknown")}
LIMIT = {"cause": "limit", "sizing": "capped", "fixes": ("raise_limit",)}


@FAULTS.add(**EXTERNAL)
def neighbouring_process(draft: Draft) -> None:
    if not draft.fixed_by("free_the_card"):
        draft.env["NULLGPU_OTHER_PROCESS_MIB"] = str(draft.sizes.withheld_mib)


@FAULTS.add(**EXTERNAL)
def library_in_the_process(draft: Draft) -> None:
    if draft.sizes.withheld_mib and not draft.fixed_by("free_the_card"):
        draft.imports.append("import ctypes")
        draft.helpers.append(
            """
            def start_decoder(mib):
                \"""Stands in for a library that takes a pool of its own from the driver.\"""
                pool = ctypes.c_void_p()
                ctypes.CDLL(None).cudaMalloc(ctypes.byref(pool), ctypes.c_size_t(mib * 2**20))
            """
        )
        draft.helpers.append(f"start_decoder({draft.sizes.withheld_mib})")


def _fraction(draft: Draft) -> float | None:
    if draft.fixed_by("raise_limit") or not draft.sizes.withheld_mib:
        return None
    return round(1 - draft.sizes.withheld_mib / draft.sizes.card_mib, 2)


@FAULTS.add(**LIMIT)
def fraction_in_code(draft: Draft) -> None:
    if fraction := _fraction(draft):
        draft.settings = f"torch.cuda.set_per_process_memory_fraction({fraction})"


@FAULTS.add(**LIMIT)
def fraction_in_environment(draft: Draft) -> None:
    if fraction := _fraction(draft):
        draft.env["PYTORCH_CUDA_ALLOC_CONF"] = f"per_process_memory_fraction:{fraction}"
