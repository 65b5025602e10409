"""The layout of a bundle: one zip file. Standard library only, since the handler imports it."""

FORMAT_VERSION = 1
SUFFIX = ".oom.zip"

MANIFEST = "manifest.json"  # model.manifest.Manifest; the only member that is always there
SNAPSHOT = "snapshot.pickle"  # exactly as PyTorch gives it, so that other viewers open it
SUMMARY = "memory_summary.txt"
OBJECTS = "objects.json"  # model.objects.ObjectGraph
TRAINING = "training.json"  # model.training.TrainingState
SOURCES = "sources.json"  # {file: {line number: text}}
WATCH = "watch.json"  # model.manifest.Watch
