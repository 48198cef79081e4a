"""`modsieve train`: tunes the judge and the screen, and builds the shipped policies."""
