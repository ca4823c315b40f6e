"""The namesakes of SciPy's solvers. SciPy finds each solution, and only its derivatives are worked out here."""
