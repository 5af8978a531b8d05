"""Entry points: the command line, the Streamlit shell, and whatever acts on the outside world."""

import gc
import os

# Our matrices are small, and on a busy machine the threads of NumPy's BLAS mostly wait for each other.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A large fleet is many small objects, which the collector of cycles would search again and again.
gc.set_threshold(100_000)
