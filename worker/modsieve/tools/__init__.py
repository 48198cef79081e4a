"""Offline workflows. The serving path never imports them."""
