"""Fourier transforms, convolution, interpolation and calculus on samples."""
