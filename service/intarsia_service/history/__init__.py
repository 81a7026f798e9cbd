"""Sets jobs beside each other: what changed between them, and what that cost."""
