"""Gathers, scatters and searches."""
