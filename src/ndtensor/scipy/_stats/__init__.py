"""The namesakes of ``scipy.stats``."""
