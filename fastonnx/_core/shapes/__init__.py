"""Shape inference: formulas, facts about values, the inferrer, and the rules of each operator."""
