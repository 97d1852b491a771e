"""The rules that run for each record. They read wire bytes, and report ids and positions."""
