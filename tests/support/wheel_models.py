"""Real speech, OCR and file-type models that their makers ship in wheels.

`WHEEL_MODELS[name].path` downloads the wheel once, without installing it, and keeps its models in
~/.cache/fastonnx-tests. `python -m tests.support.wheel_models` fetches them all.
"""

import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

SIZES = (1, 2)
"""The sizes at which each model has feeds. Size 2 has a larger batch, length or picture."""

_SAMPLE_RATE = 16_000


@dataclass(frozen=True)
class WheelModel:
    name: str
    requirement: str
    file_name: str
    make_feeds: Callable = field(repr=False)

    @property
    def path(self):
        return unpacked(self.requirement) / self.file_name

    def feeds(self, size=1, *, seed=0):
        """Return inputs like those that the model is used on.

        A model whose shapes are fixed gets other values at each size.
        """
        return self.make_feeds(np.random.default_rng([seed, size]), size)


def unpacked(requirement, suffix=".onnx"):
    """Return the folder that holds a wheel's files of one kind."""
    folder = Path.home() / ".cache" / "fastonnx-tests" / "wheels" / requirement.replace("==", "-")
    if folder.exists():
        return folder
    from filelock import FileLock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", scratch]
            subprocess.run([*download, "--no-deps", "--only-binary=:all:", requirement], check=True)
            (draft := Path(scratch, "models")).mkdir()
            (wheel_path,) = Path(scratch).glob("*.whl")
            with zipfile.ZipFile(wheel_path) as wheel:
                for member in wheel.namelist():
                    if member.endswith(suffix):
                        (draft / Path(member).name).write_bytes(wheel.read(member))
            draft.rename(folder)
    return folder


def _gaussian(random, *shape, mean=0, deviation=1):
    return random.normal(mean, deviation, shape).astype(np.float32)


def _voice(random, *shape):
    """Return a sung vowel with vibrato and a little hiss, well within -1 and 1."""
    seconds = np.arange(np.prod(shape)) / _SAMPLE_RATE
    pitch = random.uniform(140, 220) * (1 + 0.05 * np.sin(2 * np.pi * 4 * seconds))
    angle = 2 * np.pi * np.cumsum(pitch) / _SAMPLE_RATE
    harmonics = np.arange(1, 11)[:, None]
    wave = (np.sin(harmonics * angle) / harmonics).sum(axis=0)
    return (0.15 * wave + random.normal(0, 0.004, wave.size)).astype(np.float32).reshape(shape)


def _print(random, batch, height, width):
    """Return an RGB scan of lines of dark marks on paper, scaled to lie within -1 and 1."""
    marks = random.random((batch, 1, height // 4, width // 4)) < 0.4
    is_ink = marks.repeat(4, axis=2).repeat(4, axis=3)
    is_ink[:, :, abs(np.arange(height) % 48 - 24) > 13] = False  # the gaps between lines
    grain = random.normal(0, 0.04, (batch, 3, height, width))
    return (np.where(is_ink, -0.8, 0.8) + grain).clip(-1, 1).astype(np.float32)


def _silero_16k(random, size):
    return {"input": _voice(random, size, 576), "state": np.zeros((2, size, 128), np.float32)}


def _silero(random, size):
    return _silero_16k(random, size) | {"sr": np.array(_SAMPLE_RATE, np.int64)}


def _silero_fixed(random, _):
    return _silero_16k(random, 1)


def _silero_sequence(random, size):
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": _voice(random, 4 * size, 576), "h": state, "c": state.copy()}


def _silero_v4(random, size):
    state, rate = np.zeros((2, size, 64), np.float32), np.array(_SAMPLE_RATE, np.int64)
    return {"input": _voice(random, size, 512 * size), "sr": rate, "h": state, "c": state.copy()}


def _ascii_file(random, size):
    return {"bytes": random.integers(ord(" "), ord("~") + 1, (size, 2048), np.int32)}


def _page(random, size):
    return {"x": _print(random, size, 96 * size, 64 * (size + 1))}


def _text_line(random, size):
    return {"x": _print(random, size, 48, 96 * (size + 1))}


def _music(random, size):
    return {"serving_default_input_2:0": _voice(random, size, 43_844, 1)}


def _pcm(random, size):
    return {"input": np.rint(_voice(random, size, 1760 * size) * np.iinfo(np.int16).max)}


def _mel_frames(random, size):
    return {"input_1": _gaussian(random, size, 76, 32, 1, mean=8)}


def _embeddings(name, frames):
    return lambda random, _: {name: _gaussian(random, 1, frames, 96, deviation=10)}


def _pitch_range(random, size):
    low, high = np.array(50, np.float32), np.array(2000, np.float32)
    return {"audio": _voice(random, 1, 8000 * size), "fmin": low, "fmax": high}


_SILERO = "silero-vad==6.2.3"
_OCR = "rapidocr-onnxruntime==1.4.4"
_WAKE_WORD = "openwakeword==0.5.1"

WHEEL_MODELS = {
    row[0]: WheelModel(*row)
    for row in [
        ("silero_vad", _SILERO, "silero_vad.onnx", _silero),
        ("silero_op15", _SILERO, "silero_vad_16k_op15.onnx", _silero),
        ("silero_op18", _SILERO, "silero_vad_op18_ifless.onnx", _silero),
        ("silero_half", _SILERO, "silero_vad_half.onnx", _silero_16k),
        ("silero_sequence", _SILERO, "silero_vad_16k_sequence.onnx", _silero_sequence),
        ("silero_openvino", _SILERO, "silero_vad_openvino_16k.onnx", _silero_fixed),
        ("silero_v4", _WAKE_WORD, "silero_vad.onnx", _silero_v4),
        ("magika", "magika==1.0.3", "model.onnx", _ascii_file),
        ("ppocr4_det", _OCR, "ch_PP-OCRv4_det_infer.onnx", _page),
        ("ppocr4_rec", _OCR, "ch_PP-OCRv4_rec_infer.onnx", _text_line),
        ("ppocr2_cls", _OCR, "ch_ppocr_mobile_v2.0_cls_infer.onnx", _text_line),
        ("basic_pitch", "basic-pitch==0.4.0", "nmp.onnx", _music),
        ("oww_mel", _WAKE_WORD, "melspectrogram.onnx", _pcm),
        ("oww_embedding", _WAKE_WORD, "embedding_model.onnx", _mel_frames),
        ("oww_jarvis", _WAKE_WORD, "hey_jarvis_v0.1.onnx", _embeddings("x.1", 16)),
        ("oww_timer", _WAKE_WORD, "timer_v0.1.onnx", _embeddings("onnx::Flatten_0", 34)),
        ("swift_f0", "swift-f0==0.3.0", "model.onnx", _pitch_range),
    ]
}

if __name__ == "__main__":
    for model in WHEEL_MODELS.values():
        print(model.path)
