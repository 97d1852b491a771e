import copy
import pickle

import numpy as np
import pytest

import fastonnx as fo
from tests.support import models
from tests.support.programs import run_python

UNCHANGING = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "replace": fo.Model.replace,
    "sort_nodes": fo.sort_nodes,
    "rename_values": lambda model: fo.rename_values(model, {}),
    "rewrite": lambda model: fo.rewrite(model, node=lambda node: node),
    "rewrite without callbacks": fo.rewrite,
    "set_dims": lambda model: fo.set_dims(model, {}),
    "add_outputs": lambda model: fo.add_outputs(model, []),
    "attach_weights": lambda model: fo.attach_weights(model, {}),
    "split_weights": lambda model: fo.split_weights(model)[0],
}


@pytest.mark.parametrize("derive", UNCHANGING.values(), ids=UNCHANGING)
def test_an_unchanged_model_and_its_source_are_closed_apart(derive, tmp_path):
    data = models.chain(3).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(data)
    with fo.load(tmp_path / "m.onnx") as source:
        derive(source).close()
        derived = derive(source)
    assert fo.to_bytes(derived) == data


def test_a_copy_keeps_edits_and_the_offsets_of_findings():
    loaded = fo.load(models.chain(3).SerializeToString() + b"\x08\x63")
    assert fo.check(copy.copy(loaded)).errors[0].offset == fo.check(loaded).errors[0].offset > 0
    with loaded.replace(doc_string="edited") as edited:
        twin = copy.deepcopy(edited)
    assert twin.doc_string == "edited"
    assert repr(copy.copy(edited)) == "Model(closed)"


@pytest.mark.parametrize(
    "link",
    [
        "Tensor.from_numpy(t.numpy())",
        "Tensor.from_bytes(memoryview(t.numpy()), t.dtype, t.shape)",
        "Tensor.from_numpy(np.from_dlpack(t))",
        "Tensor.lazy(t.numpy, t.dtype, t.shape)",
        "Tensor.from_numpy(t.replace(name='w').numpy()[:])",
    ],
)
def test_a_long_chain_of_tensors_is_read_and_freed_without_a_crash(link):
    code = f"""
        import contextlib, threading, weakref
        import numpy as np
        from fastonnx import Tensor

        def run():
            first = np.ones(4, "f")
            t, alive = Tensor(first), weakref.ref(first)
            for _ in range(30_000):
                t = {link}
            with contextlib.suppress(RecursionError):
                assert t.numpy().sum() == 4
            del first, t
            print(alive())

        threading.stack_size(4 << 20)
        threading.Thread(target=run).start()
    """
    assert run_python(code) == "None"


def test_every_mapping_of_a_model_is_read_only_and_pickles():
    model = fo.load(models.all_fields().SerializeToString())
    node = next(node for node in model.all_nodes() if node.device_configurations)
    groups = node.device_configurations[0].sharding_specs[0].device_groups
    plain = (model.opsets, model.metadata, model.functions[0].opsets, fo.Node("Relu").metadata)
    for mapping in (*plain, groups, fo.Profile.load("embedded").opsets):
        assert pickle.loads(pickle.dumps(mapping)) == copy.deepcopy(mapping) == mapping
        assert mapping | {"k": 1} == {**mapping, "k": 1} == {"k": 1} | mapping
        assert list(reversed(mapping)) == list(mapping.copy())[::-1]
        with pytest.raises(TypeError):
            mapping["k"] = 1
    weights = fo.Graph(initializers={"w": np.arange(3)}).initializers
    assert pickle.loads(pickle.dumps(weights))["w"].numpy().tolist() == [0, 1, 2]
    sparse = model.graph.sparse_initializers
    assert list(pickle.loads(pickle.dumps(sparse))) == list(sparse) != []
