"""The command line. A command parses its arguments, calls the library and renders the result.

Each command in `main.COMMANDS` is a module of its name, imported only when it is called. The
module's docstring is the description in `--help`, and it defines:

    EXAMPLES: str                          # command lines for the end of `--help`
    def configure(parser) -> None: ...     # adds the arguments
    def run(args) -> int: ...              # returns the exit status

A command lets `OnnxError`, `OSError`, `ImportError` and `UsageError` go: `main` reports them.
"""
