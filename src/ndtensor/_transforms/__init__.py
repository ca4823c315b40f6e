"""Functions of functions, and the nested containers that they take."""
