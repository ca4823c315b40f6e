"""The namesakes of ``scipy.interpolate``. Each class is a subclass of SciPy's, with tensors as its attributes."""
