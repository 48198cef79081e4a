"""Prototypes, their transfer and early exit (Proskurina, Carpentier and Velcin, 2025)."""
