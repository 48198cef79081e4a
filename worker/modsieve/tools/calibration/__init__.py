"""`modsieve calibrate`: fits probabilities, thresholds and exit thresholds to labeled posts."""
