import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.support.browser import PHONE, column, is_whole
from tests.support.graphs import parsed
from tests.support.models import model_of

pytestmark = pytest.mark.unsanitized  # Chromium hangs under their runtime


def stored(**arrays):
    return [numpy_helper.from_array(array, name) for name, array in arrays.items()]


def test_tensors_can_be_sorted_searched_and_paged(minilm):
    with minilm() as page:
        assert column(page, 1)[0] == "embeddings.word_embeddings.weight"
        page.click("#more")
        page.press("#more", "Enter")
        assert len(column(page, 1)) == 248
        assert page.text_content(":focus") == column(page, 1)[100]
        assert not page.is_visible("#more")
        page.get_by_role("button", name="Elements").click()
        page.get_by_role("button", name="Elements").click()
        elements = [int(text.replace(",", "")) for text in column(page, 6)]
        assert elements == sorted(elements)
        page.fill("#search", "matmul  QUERY")
        assert page.text_content("#matches") == "6 of 248, 3.54 MB"
        page.get_by_role("button", name="In scope").click()
        assert column(page, 5) == [f"encoder/layer.{i}/attention/self/query" for i in range(6)]


def test_a_search_matches_whole_types_shapes_operators_and_numbers(report):
    arrays = {
        "layer.1.w": np.ones((192, 192, 1), np.int8),
        "layer.10.w": np.ones((192, 96, 1), np.uint8),
        "half": np.ones(19, np.float32),
        "a b": np.ones(2, np.float16),
    }
    nodes = [helper.make_node("Mul", ["half"], ["y"]), helper.make_node("MatMul", ["a b"], ["z"])]
    expected = {
        "INT8": ["layer.1.w"],
        "uint8": ["layer.10.w"],
        "float32": ["half"],
        "FLOAT": ["half"],
        "fp16": ["a b"],
        "half": ["half", "a b"],
        "[192, 192, 1]": ["layer.1.w"],
        "[192,192,1]": ["layer.1.w"],
        " uint8[ 192, 96,1 ] ": ["layer.10.w"],
        "int8[192, 96, 1]": [],
        "[192,": ["layer.1.w", "layer.10.w"],
        "[192]": [],
        "19": ["half"],
        "layer.1": ["layer.1.w"],
        "mul": ["half"],
        '"a b"': ["a b"],
        '"layer"': [],
        "(": [],
    }
    with report(model_of(nodes, [], [], stored(**arrays))) as page:
        for query, names in expected.items():
            page.fill("#search", query)
            assert column(page, 1) == names, query


def test_the_name_of_an_operator_or_a_type_also_matches_parts_of_names(report):
    names = ["lstms.1.weight", "bilstm.bias", "double_conv.weight", "w_uint8", "w_int8", "plain"]
    arrays = {name: np.ones(1, np.float32) for name in names}
    nodes = [helper.make_node("LSTM", ["plain"], ["y"])]
    expected = {
        "lstm": ["lstms.1.weight", "bilstm.bias", "plain"],
        "LSTM weight": ["lstms.1.weight"],
        "double": ["double_conv.weight"],
        "int8": ["w_int8"],
    }
    with report(model_of(nodes, [], [], stored(**arrays))) as page:
        for query, matches in expected.items():
            page.fill("#search", query)
            assert column(page, 1) == matches, query


def test_the_tile_of_a_tensor_named_1_finds_it_alone(report):
    arrays = {"1": np.ones((1, 50)), "11": np.ones((1, 40)), "w.1": np.ones(30)}
    with report(model_of([], [], [], stored(**arrays))) as page:
        page.locator("#map .tile").first.click()
        assert column(page, 1) == ["1"]
        assert page.text_content("#details > .name") == "1"


def test_the_box_and_the_table_agree_after_back_and_reload(minilm):
    with minilm() as page:
        page.fill("#search", "query")
        found = column(page, 1)
        page.locator("#map .tile", has_text="word_embeddings").click()
        assert len(column(page, 1)) == 1
        for step in (page.go_back, page.reload):
            step()
            assert (page.input_value("#search"), column(page, 1)) == ("query", found)


def test_tensors_of_one_name_in_two_subgraphs_have_their_own_readers(report):
    model = parsed("""g (float[2] x, bool flag) => (float[?] y) {
        y = If (flag) <
            then_branch = a () => (float[?] t) <float[2] w = {1, 2}> { t = Add (x, w) },
            else_branch = b () => (float[?] e) <float[1] w = {3}> { e = Mul (x, w) }
        >
    }""")
    with report(model) as page:
        assert (column(page, 1), column(page, 4)) == (["w", "w"], ["Add", "Mul"])
        page.locator("#tensors td a").last.click()
        assert page.text_content("#details h3") == "Mul"
        assert "wFLOAT[1], 4 B" in page.text_content("#details")


def test_many_tensors_come_in_pages(report):
    arrays = {f"w{i}": np.ones(1, np.float32) for i in range(600)}
    with report(model_of([], [], [], stored(**arrays))) as page:
        page.click("#more")
        page.click("#more")
        page.get_by_role("button", name="Name").press("Enter")
        seen = column(page, 1)
        while page.is_enabled("#later"):
            page.click("#later")
            seen += column(page, 1)
        assert seen == list(arrays)
        assert page.text_content(":focus") == "Previous"
        assert page.text_content("#rows") == "501 to 600"


def test_sizes_stay_in_sight_on_a_phone(minilm):
    with minilm(**PHONE) as page:
        assert all(map(is_whole, page.locator("#tensors td:last-child").all()))
