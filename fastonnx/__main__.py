"""Runs the command line as `python -m fastonnx`."""

from fastonnx.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
