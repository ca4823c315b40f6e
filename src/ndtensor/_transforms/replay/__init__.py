"""What lets ``jit`` use a recording again: keys, guards and live state. It is imported on first use."""
