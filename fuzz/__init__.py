"""Coverage-guided fuzzing. See docs/reference/security.md."""
