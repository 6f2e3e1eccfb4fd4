"""How kernels are written, compiled and cached."""
