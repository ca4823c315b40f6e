"""The namesakes of ``scipy.linalg``. A matrix that SciPy reads one triangle of gets its gradient there."""
