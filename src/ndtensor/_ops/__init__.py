"""The ops, a file for each chapter of the standard. Each is declared once, with its derivative."""
