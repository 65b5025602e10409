"""Files to diagnoses, for the command line, the service and the handler's report alike."""
