"""The kernels that round a weight to integer codes, in blocks."""
