"""Preprocessing, routing and postprocessing of whole batches. It never imports torch."""
