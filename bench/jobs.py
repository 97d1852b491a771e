"""The same jobs for each library. Each starts from a path and keeps nothing."""

import numpy as np
import onnx
import onnx_ir

import fastonnx


def read_bytes(arrays):
    """Read every byte, as fast as numpy can, so that no laziness goes unpaid."""
    for array in arrays:
        data = array.reshape(-1).view(np.uint8)
        if data.size:
            data.max()


class Job:
    """What is done with a loaded model; subclasses say how."""

    @classmethod
    def read(cls, path):
        read_bytes(cls.arrays(path))


class Fastonnx(Job):
    load = staticmethod(fastonnx.load)

    @staticmethod
    def arrays(path):
        return [tensor.numpy() for tensor in fastonnx.load(path).graph.initializers.values()]

    @staticmethod
    def walk(path):
        for node in fastonnx.load(path).graph.nodes:
            _ = node.op_type, node.name, node.inputs, node.outputs

    @staticmethod
    def attributes(path):
        for node in fastonnx.load(path).graph.nodes:
            _ = node.op_type, node.name, node.inputs, node.outputs
            for attribute in node.attributes.values():
                _ = attribute.name, attribute.value


class Onnx(Job):
    load = staticmethod(onnx.load)

    @staticmethod
    def arrays(path):
        return [onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer]

    # A repeated field makes its strings only when it is read, and a slice is the quickest way.
    @staticmethod
    def walk(path):
        for node in onnx.load(path).graph.node:
            _ = node.op_type, node.name, node.input[:], node.output[:]

    @staticmethod
    def attributes(path):
        for node in onnx.load(path).graph.node:
            _ = node.op_type, node.name, node.input[:], node.output[:]
            for attribute in node.attribute:
                _ = attribute.name, onnx.helper.get_attribute_value(attribute)


class OnnxIr(Job):
    load = staticmethod(onnx_ir.load)

    @staticmethod
    def arrays(path):
        return [v.const_value.numpy() for v in onnx_ir.load(path).graph.initializers.values()]

    @staticmethod
    def walk(path):
        for node in onnx_ir.load(path).graph:
            _ = node.op_type, node.name, node.inputs, node.outputs

    @staticmethod
    def attributes(path):
        for node in onnx_ir.load(path).graph:
            _ = node.op_type, node.name, node.inputs, node.outputs
            for attribute in node.attributes.values():
                _ = attribute.name, attribute.value
