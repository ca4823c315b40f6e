"""Sorting, selection by rank, quantiles and sets."""
