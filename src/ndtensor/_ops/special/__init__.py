"""Special functions under SciPy's names. The kernel of each is ``special.<name>``."""
