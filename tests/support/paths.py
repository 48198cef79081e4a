"""Repository paths that tests read."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE_FIXTURES = ROOT / "tests" / "fixtures" / "release-0.1.0"
"""Files written by release 0.1.0. Never regenerate them with a later version."""
