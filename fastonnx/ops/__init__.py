"""What ONNX's operator sets define. `scripts/generate_operators.py` writes the data files."""
