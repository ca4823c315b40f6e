"""The namesakes of ``scipy.ndimage``."""
