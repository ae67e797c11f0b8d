"""What a message means, as discrete features: mail that says the same in other words shares many of them.

A sentence model turns the subject and the start of the text into a vector. Its features are the few of many
fixed directions that it leans along most. Each is rare, as a word is. The vector's signs would be simpler,
but each is shared by half of all mail, and counting them made naive Bayes worse than no embeddings at all.

The directions and their number are part of the stored format.
"""

import hashlib
import importlib.util
import os
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from milterd.config.scoring import FeatureSettings
from milterd.errors import ConfigError
from milterd.message.read import Message

Vector = NDArray[np.float32]

_DIRECTIONS = 8192
_FEATURES = 256
_WORD_PIECES = 128  # the length that the default model was trained on
_CHARACTERS = 1500  # enough to fill them
_TOKENIZER = "tokenizer.json"
# The 8-bit weights give nearly the same vector in a third of the time.
_WEIGHTS = ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", "model.onnx")


class Embedder:
    """Thread-safe. It uses the network only here, only if `download`, and only for a model not yet cached."""

    def __init__(self, settings: FeatureSettings, *, download: bool) -> None:
        for library in ("huggingface_hub", "onnxruntime", "tokenizers"):
            if not importlib.util.find_spec(library):
                raise ConfigError(f"embeddings need {library}: pip install '.[embeddings]'")
        # ONNX Runtime reports to Microsoft unless this is set before it loads (its Privacy.md).
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        import tokenizers

        folder = settings.embedding_folder or _cached(settings.embedding_model, download)
        weights = _weights_in(folder)
        if not weights:
            raise ConfigError(f"{folder}: no embedding model here: it needs {_TOKENIZER} and model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # `workers` decides how many cores are used
        try:
            tokenizer = tokenizers.Tokenizer.from_file(folder / _TOKENIZER)
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_WORD_PIECES)
            self._tokenizer = tokenizer.compile()
            model = weights.read_bytes()
            self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
            self._inputs = [wanted.name for wanted in self._session.get_inputs()]
            self._directions = _directions(len(self._vector("milterd")))
        except Exception as error:  # neither library's errors share a narrower base
            raise ConfigError(f"{folder}: not a usable embedding model: {_first_line(error)}") from None
        # Another model's directions mean other things, so its counts must not mix with these.
        self._model = f"{zlib.crc32(model):08x}"

    def tokens(self, message: Message) -> list[str]:
        text = f"{message.subject[: _CHARACTERS // 5]} {message.text[:_CHARACTERS]}".strip()
        if not text:
            return []
        leanings = self._directions @ self._vector(text)
        strongest = np.sort(np.argpartition(-abs(leanings), _FEATURES)[:_FEATURES])
        signed = 2 * strongest + (leanings[strongest] > 0)
        return [f"{self._model}/{direction}" for direction in signed.tolist()]

    def _vector(self, text: str) -> Vector:
        # "[SEP]" in a message is text, not a marker.
        pieces = self._tokenizer.encode(text.encode(errors="replace").decode(), encode_special_tokens=True)
        offered = {
            "input_ids": pieces.ids,
            "attention_mask": pieces.attention_mask,
            "token_type_ids": pieces.type_ids,
        }
        inputs = {name: np.array([offered[name]], dtype=np.int64) for name in self._inputs}
        states = self._session.run(None, inputs)[0]
        vector: Vector = states.reshape(-1, states.shape[-1]).mean(axis=0, dtype=np.float32)
        return vector


def _directions(dimensions: int) -> Vector:
    """Rows of ±1, from a hash: NumPy does not promise the same random numbers in every version."""
    stream = hashlib.shake_128(b"milterd directions").digest(_DIRECTIONS * dimensions // 8)
    bits = np.unpackbits(np.frombuffer(stream, dtype=np.uint8)).reshape(_DIRECTIONS, dimensions)
    return np.where(bits, np.float32(1), np.float32(-1))


def _weights_in(folder: Path) -> Path | None:
    """None unless the folder holds a whole model."""
    if not (folder / _TOKENIZER).is_file():
        return None
    return next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)


def _cached(model: str, download: bool) -> Path:
    """The model's folder in Hugging Face's cache."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        tokenizer = try_to_load_from_cache(model, _TOKENIZER)
        if isinstance(tokenizer, str) and _weights_in(Path(tokenizer).parent):
            return Path(tokenizer).parent
        if download:
            folder = Path(hf_hub_download(model, _TOKENIZER)).parent
            for name in _WEIGHTS:
                with suppress(RemoteEntryNotFoundError):
                    hf_hub_download(model, name)
                    break
            return folder
    except Exception as error:  # HTTP, disk and naming errors share no base either
        raise ConfigError(f'embedding_model "{model}" cannot be fetched: {_first_line(error)}') from None
    raise ConfigError(
        f'embedding_model "{model}" is not downloaded, and the daemon downloads nothing: '
        "run `milterd score` once as the same user, or set embedding_folder"
    )


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
