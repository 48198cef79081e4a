"""Schedules batches from any transport onto the models. Only `model_runner` imports torch."""
