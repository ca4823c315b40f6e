"""CUDA C for programs, from the same lowering and loop nests as on the CPU. NVRTC compiles it through CuPy."""
