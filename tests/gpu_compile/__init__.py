"""Compile the JAX metrics with XLA's CUDA compiler on a machine without a GPU.

    pip install "jax[cuda13]"
    pytest --confcutdir=tests/gpu_compile tests/gpu_compile

`--confcutdir` skips the main conftest, which restricts JAX to the CPU. The programs are compiled
but never run. Their operation counts indicate their cost on a GPU, where a small kernel takes a few
microseconds and each data-dependent loop or branch condition is a host synchronization.
"""
