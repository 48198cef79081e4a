"""HTTP: `modsieve serve`, and the probes and metrics that every transport serves."""
