"""Sparse matrices: a tensor of stored values, and a pattern on the host that says where they lie."""
