"""Judges models: against the specification, and against what one consumer accepts."""

EXPORTS = {
    "Profile": "profile",
    "Report": "report",
    "UnsupportedNode": "report",
    "check": "checking",
}
