"""`modsieve replay`: a bounded range of a topic through the worker's record processor."""
