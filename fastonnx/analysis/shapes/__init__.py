"""Shape inference above the compiled loop: its inputs, its calls, and the text of its results."""
