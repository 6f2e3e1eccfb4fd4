"""The CPU engines that numba compiles. Importing any of their modules imports numba.

Control flow is ordinary numba (`jit.kernel`). Inner loops are vector code (`jit.inline`, `simd`),
written in Python and turned into LLVM instructions while a kernel compiles.
"""
