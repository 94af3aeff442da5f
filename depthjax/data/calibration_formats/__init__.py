"""The readers of calibration formats. Each returns a file's cameras by name, or raises ValueError."""
