import os

# Let the CUDA plugin load without a driver. JAX reads this when it initializes its backends.
os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
