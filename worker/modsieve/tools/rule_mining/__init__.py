"""The workflows of `modsieve rules`: match, evaluate, mine, refine, review and vote."""
