"""How an op is declared, and the path from its call to a backend's kernel."""
