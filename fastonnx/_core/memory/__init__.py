"""Where bytes lie: buffers, mappings and system calls."""
