"""The definitions of the operators, in a module for each family. See `definitions.op`."""
