"""Sentence embeddings on the CPU, from an ONNX model on the Hugging Face hub or in a folder.

`python -m mawl.workflows.embedding [MODEL]` fetches a model, so that later runs need no network.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mawl.errors import MawlError

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
WEIGHTS = "onnx/model.onnx"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", WEIGHTS)

# Each library reads its switch once, when it is imported, which below is only on first use.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class Embedder:
    """A sentence-transformers model with mean pooling. Its vectors have length 1."""

    def __init__(self, folder: Path) -> None:
        load_runtime()
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        name = folder.as_uri()  # fastembed keeps one list of models for the process
        try:
            self.dimensions: int = json.loads((folder / "config.json").read_bytes())["hidden_size"]
            if all(known["model"] != name for known in TextEmbedding.list_supported_models()):
                source = ModelSource(url=name)
                TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, source, self.dimensions, WEIGHTS)
            self._model = TextEmbedding(name, cache_dir=str(folder), specific_model_path=str(folder))
        except Exception as error:  # onnxruntime's and the tokenizer's errors have no narrower base
            raise MawlError(f"The embedding model in {folder} does not load: {_gist(error)}") from error

    def __call__(self, texts: Iterable[str]) -> NDArray[float32]:
        import numpy

        # The tokenizer refuses half a surrogate pair, which a model's JSON can hold.
        readable = [text.encode(errors="replace").decode() for text in texts]
        return numpy.array(list(self._model.embed(readable)), dtype=numpy.float32)


def load_runtime() -> None:
    """usearch makes its native symbols global, and onnxruntime ends the process if it loads after that."""
    if "usearch" in sys.modules and "onnxruntime" not in sys.modules:
        raise MawlError(
            "Embeddings need onnxruntime, which crashes if it loads after usearch: import it first."
        )
    importlib.import_module("onnxruntime")


def load(model: str | None = None, beside: Path = Path()) -> Embedder:
    """`model` is a folder, relative to `beside`, or else a name on the hub, which is fetched once."""
    try:
        return _embedder(locate(model or DEFAULT_MODEL, beside))
    except ImportError as error:
        raise MawlError(f"Embeddings need {error.name}: install mawl with its [lab] extra") from None


_embedder = functools.cache(Embedder)


def locate(model: str, beside: Path = Path()) -> Path:
    folder = beside / Path(model).expanduser()
    if folder.is_dir():
        if lacking := [name for name in FILES if not (folder / name).is_file()]:
            raise MawlError(f"{folder} is no embedding model: it lacks {', '.join(lacking)}.")
        return folder.resolve()
    if model.count("/") != 1 or model.startswith((".", "/", "~")):
        raise MawlError(
            f"The embedding model {model!r} is neither a folder nor a name on the Hugging Face hub, "
            f"such as {DEFAULT_MODEL}."
        )
    return downloaded(model) or _download(model)


def downloaded(model: str = DEFAULT_MODEL) -> Path | None:
    """The model's folder in the hub's cache, if all of it is there. This makes no request."""
    from huggingface_hub import try_to_load_from_cache

    try:
        found = [try_to_load_from_cache(model, name) for name in FILES]
    except ValueError:  # no name that the hub allows
        return None
    return Path(str(found[0])).parent if all(isinstance(path, str) for path in found) else None


def _download(model: str) -> Path:
    from huggingface_hub import hf_hub_download

    print(f"Fetching the embedding model {model}", file=sys.stderr)
    try:
        paths = [hf_hub_download(model, name) for name in FILES]
    except Exception as error:  # the hub's own, its HTTP client's or the disk's
        raise MawlError(
            f"The embedding model {model} could not be downloaded: {_gist(error)}\n"
            f"Check the name and the network, or name a folder that holds {', '.join(FILES)}."
        ) from error
    return Path(paths[0]).parent


def _gist(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{first_line} ({type(error).__name__})"


def main(model: str = DEFAULT_MODEL, *_: str) -> int:
    try:
        load(model)
    except MawlError as error:
        print(error, file=sys.stderr)
        return 2
    print(locate(model))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
