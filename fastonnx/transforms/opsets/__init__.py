"""Converts a model to another opset, by steps where they reach and else by lowering."""
