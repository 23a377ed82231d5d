"""The disk cache of compiled code, and the compiler of Numba helpers."""
