"""Coverage-guided fuzzing. See docs/security.md."""
