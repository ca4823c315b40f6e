"""Batching: the rules for kernels, and their use on eager calls, programs and graphs."""
