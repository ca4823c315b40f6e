"""The namesakes of ``scipy.signal``."""
