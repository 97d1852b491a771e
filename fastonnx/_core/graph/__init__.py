"""The graph index, and the operator catalog."""
