"""Who keeps the GPU's memory alive, from the references that the handler recorded."""

from oomdoctor.analysis.retention.holders import Holder
from oomdoctor.analysis.retention.retention import Retention
from oomdoctor.analysis.retention.tensors import TensorFacts

__all__ = ["Holder", "Retention", "TensorFacts"]
