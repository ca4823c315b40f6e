"""Recording a function as a program, and the derivatives of programs. It is imported on first use."""
