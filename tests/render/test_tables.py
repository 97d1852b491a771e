from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from fastonnx.render.tables import count_column, name_column, size_column, table_lines
from fastonnx.render.terminal import styled


def laid_out(columns, rows, width):
    return ["".join(styled(s).text for s in line) for line in table_lines(columns, rows, width)]


NAMES = st.text("ab /名前\n\x1b\u0301", max_size=90)


@given(st.lists(st.tuples(NAMES, NAMES, st.integers(0, 10**15)), min_size=1), st.integers(40, 200))
def test_a_table_keeps_to_its_width(rows, width):
    columns = [name_column("Name"), name_column("File", spare=True), size_column("Size", bar=True)]
    lines = laid_out(columns, rows, width)
    assert len(lines) == len(rows) + 1
    assert all(line.isprintable() and cell_len(line) <= width for line in lines)


def test_a_long_name_keeps_both_its_ends():
    rows = [("encoder/" + "block/" * 20 + "weight", 1200)]
    assert laid_out([name_column("Name"), count_column("Count")], rows, 30) == [
        "Name                     Count",
        "encoder…ck/block/weight  1,200",
    ]


def test_wide_characters_keep_the_columns_in_line():
    lines = laid_out([name_column("Name"), count_column("N")], [("名前名前", 1), ("abc", 2)], 80)
    assert lines[1:] == ["名前名前  1", "abc       2"]
