"""Shape inference: formulas, facts about values, the walk, and the rules of each operator."""
