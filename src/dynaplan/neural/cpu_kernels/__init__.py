"""CPU kernels for small dense networks, which XLA calls from inside a compiled loop.

On a batch of 16, XLA spends most of its time packing matrices and traversing the optimizer's arrays. These kernels hold
the batch in the lanes of one SIMD vector, skip units whose ReLU is inactive, and apply Adam and Polyak averaging to
each gradient while it is in a register. `networks/dense_layers.py` implements the same two operations in plain JAX.

`calls.py` is the interface to JAX. The modules that need Numba are imported at the first kernel call.
"""
