"""Running a plan: step by step, or as CUDA graphs."""
