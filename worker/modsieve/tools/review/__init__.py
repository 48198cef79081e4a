"""Export of the review queue to moderators' tools, and import of their decisions."""
