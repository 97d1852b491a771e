import pytest

from fastonnx.render.units import human_bytes, human_count


@pytest.mark.parametrize(
    ("count", "size", "number"),
    [
        (0, "0 B", "0"),
        (999, "999 B", "999"),
        (1000, "1.00 kB", "1.00K"),
        (999_499, "999 kB", "999K"),
        (999_500, "1.00 MB", "1.00M"),
        (70_000_000_000, "70.0 GB", "70.0B"),
        (2**4000, "over 999 EB", "over 999T"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_numbers_have_three_digits(count, size, number):
    assert (human_bytes(count), human_count(count)) == (size, number)
