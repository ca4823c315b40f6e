"""Forward mode: a tangent for each node of the graph."""
