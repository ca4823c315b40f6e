"""The ops, grouped by subject. Each is declared once, with its derivative."""
