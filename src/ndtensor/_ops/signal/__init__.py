"""Fourier transforms, convolution, interpolation, polynomials, and numerical differentiation and integration."""
