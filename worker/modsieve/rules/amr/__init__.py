"""Rules on AMR graphs: parsing, pattern search and alignment with the text."""
