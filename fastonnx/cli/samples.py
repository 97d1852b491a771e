"""Sample files, for the commands that run a model. Each file holds one array for each input."""

from __future__ import annotations

from argparse import Namespace, _ActionsContainer
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fastonnx._core.records.tensor import Tensor
from fastonnx._text import quote
from fastonnx.cli.failures import UsageError
from fastonnx.cli.output import suffix_of
from fastonnx.diagnostics import ParseError
from fastonnx.io.weights.files import load_weights

if TYPE_CHECKING:
    from fastonnx.running.samples import Sample

_HOW_TO_WRITE = "write a sample with numpy.savez(file, **feeds)"


def add_samples(parser: _ActionsContainer, purpose: str) -> None:
    """Add `--samples`, whose files `read_samples` takes."""
    parser.add_argument(
        "--samples",
        metavar="A.npz",
        nargs="+",
        action="extend",
        default=[],
        help=f"{purpose}; each file has an array for each input",
    )


def read_samples(names: Sequence[str], args: Namespace) -> SampleFiles | None:
    """Return the samples in some files, or None for no files. No output may replace them."""
    for name in names:
        if suffix_of(name) in ("npy", "onnx"):
            raise UsageError(
                f"a sample is an .npz file with an array for each input, unlike {quote(name)}\n"
                f"  hint: {_HOW_TO_WRITE}"
            )
        _arrays_in(name)  # a bad file fails now, and not after the others have run
        args.files_read.append((name, None))
    return SampleFiles(names) if names else None


def _arrays_in(name: str) -> Mapping[str, Tensor]:
    try:
        return load_weights(name)
    except ParseError as error:  # its hint may offer a choice of format, which samples lack
        raise ParseError(replace(error.diagnostic, hint=_HOW_TO_WRITE), error.source) from None


class SampleFiles:
    """Samples that are read one at a time, as often as they are iterated over."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Sample]:
        from fastonnx.running.samples import Sample

        for name in self.names:
            yield Sample({key: t.numpy(copy=True) for key, t in _arrays_in(name).items()}, name)
