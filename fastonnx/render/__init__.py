"""Views of a model: for a terminal, for Graphviz, for a browser and for a notebook."""
