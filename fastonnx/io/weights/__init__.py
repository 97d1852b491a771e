"""Takes weights out of a model and puts them back, and reads and writes their files."""
