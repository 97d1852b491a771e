"""The optimisers and quantisers of onnxruntime. Each writes an export from another."""

from functools import partial

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def _optimised(level, export, path, source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(path)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    onnxruntime.InferenceSession(onnx.load(source.path).SerializeToString(), options)


extended = partial(_optimised, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
all_levels = partial(_optimised, onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL)


def fused(export, path, source, model_type, heads, hidden_size):
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(onnx.load(source.path), model_type, heads, hidden_size, opt_level=0)
    model.save_model_to_file(str(path))


def dynamic(export, path, source):
    quantization.quantize_dynamic(
        onnx.load(source.path), path, weight_type=quantization.QuantType.QUInt8
    )


class _Samples(quantization.CalibrationDataReader):
    def __init__(self, export):
        self._feeds = (export.feeds(seed=seed) for seed in range(4))

    def get_next(self):
        return next(self._feeds, None)


def _static(layout, export, path, source):
    quantization.quantize_static(
        onnx.load(source.path),
        path,
        _Samples(source),
        quant_format=layout,
        activation_type=quantization.QuantType.QUInt8,
    )


qdq = partial(_static, quantization.QuantFormat.QDQ)
qoperator = partial(_static, quantization.QuantFormat.QOperator)


def nbits(export, path, source):
    quantizer = MatMulNBitsQuantizer(onnx.load(source.path), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
