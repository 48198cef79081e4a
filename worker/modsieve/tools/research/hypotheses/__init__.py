"""Ranking, tuning and analysis of NLI hypotheses (Vecchi, Barbon Junior and Paraiso, 2024)."""
