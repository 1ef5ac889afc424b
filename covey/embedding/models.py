"""Embedding models: static ones through model2vec, and others through sentence-transformers."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import InputError, format_option
from covey.index.collection import Collection
from covey.index.embeddings import Embeddings

_STATIC_EXTRA = "embeddings"
_TRANSFORMER_EXTRA = "sentence-transformers"
_STATIC_FILE_PATTERNS = ["config*.json", "*model.safetensors", "*tokenizer.json"]
_PROBE_DOCUMENT_COUNT = 8
_MAX_RELATIVE_ERROR = 0.02  # Hardware, precision and batch padding all change a model's output slightly.


def join_title(title: str, text: str) -> str:
    """Return what a model reads of a document: its text, preceded by its title unless the text contains that."""
    return text if title in text else f"{title}\n{text}"


def read_texts(collection: Collection, positions: Iterable[int]) -> list[str]:
    """Return `join_title` of the documents at `positions`."""
    positions = list(positions)
    titles = [collection.titles[position] for position in positions]
    return list(map(join_title, titles, collection.texts(positions), strict=True))


@dataclass(frozen=True)
class EmbeddingModel:
    """A loaded model. `name` is a Hugging Face name, with the commit `revision`, or an absolute directory."""

    name: str
    revision: str | None
    encode: Callable[[list[str]], Any]

    def embed_texts(self, texts: list[str]) -> NDArray[np.float32]:
        """Return one row for each of `texts`. The row of a blank text is zero, so it stays unclustered."""
        rows = np.array(self.encode(texts), np.float32)
        rows[[not text.strip() for text in texts]] = 0
        if not np.isfinite(rows).all():
            raise InputError(f"{self.name}: the model returned NaN or infinity. Pass another model.")
        return rows

    def reproduces_rows(self, collection: Collection, embeddings: Embeddings) -> bool:
        """Return whether the model gives the stored `embeddings` of the first nonempty documents."""
        positions = np.argsort(collection.lengths[: embeddings.row_count] == 0, kind="stable")
        positions = positions[:_PROBE_DOCUMENT_COUNT]
        actual, expected = self.embed_texts(read_texts(collection, positions)), embeddings.vectors[positions]
        return actual.shape == expected.shape and bool(
            np.linalg.norm(actual - expected) <= _MAX_RELATIVE_ERROR * np.linalg.norm(expected)
        )


def _import_extra(module_name: str, extra: str, model_name: str) -> ModuleType:
    try:
        return import_module(module_name)
    except ImportError:
        raise InputError(
            f"{model_name}: loading this model needs {module_name}. Install covey[{extra}]."
        ) from None


def resolve_model_name(model: str | PathLike[str]) -> str:
    """Return the absolute path of the directory `model`, or else its full Hugging Face name."""
    name = str(model)
    if Path(name).is_dir():
        return str(Path(name).resolve())
    if isinstance(model, PathLike) or name.startswith(("/", ".", "~")) or Path(name).exists():
        raise InputError(f"{name}: no such model directory. Pass a directory or a Hugging Face name.")
    return name if "/" in name else f"sentence-transformers/{name}"


def _find_model_file(name: str, revision: str | None, file_name: str) -> Path | None:
    """Return the local path of a model's file, after any download, or None if the model has no such file."""
    if Path(name).is_absolute():
        return path if (path := Path(name, file_name)).exists() else None
    hub = _import_extra("huggingface_hub", _STATIC_EXTRA, name)
    try:
        return Path(hub.hf_hub_download(name, file_name, revision=revision))
    except hub.errors.RemoteEntryNotFoundError:
        return None


def _load_transformer(name: str, revision: str | None) -> EmbeddingModel:
    library = _import_extra("sentence_transformers", _TRANSFORMER_EXTRA, name)
    # transformers draws its "Loading weights" bar even if stderr is not a terminal.
    set_hook = import_module("transformers.utils.logging").set_tqdm_hook
    previous_hook = set_hook(lambda factory, args, options: factory(*args, **options | {"disable": True}))
    try:
        transformer = library.SentenceTransformer(name, revision=revision, trust_remote_code=False)
    finally:
        set_hook(previous_hook)
    return EmbeddingModel(name, revision, lambda texts: transformer.encode(texts, show_progress_bar=False))


def _load_encoder(name: str, revision: str | None) -> EmbeddingModel:
    is_local = Path(name).is_absolute()
    path = _find_model_file(name, revision, "config.json") or _find_model_file(name, revision, "modules.json")
    if path is None:
        raise ValueError("it has neither config.json nor modules.json")
    revision = None if is_local else path.parent.name  # The cache names each snapshot by its commit.
    if path.name == "config.json":
        is_static = json.loads(path.read_bytes()).get("model_type", "model2vec") == "model2vec"
    else:
        is_static = b"StaticEmbedding" in path.read_bytes()
    if not is_static:
        return _load_transformer(name, revision)
    library = _import_extra("model2vec", _STATIC_EXTRA, name)
    directory = path.parent
    if not is_local and not all(any(directory.rglob(pattern)) for pattern in _STATIC_FILE_PATTERNS):
        import_module("huggingface_hub").snapshot_download(
            name, revision=revision, allow_patterns=_STATIC_FILE_PATTERNS
        )
    return EmbeddingModel(name, revision, library.StaticModel.from_pretrained(directory).encode)


def load_model(name: str, revision: str | None = None) -> EmbeddingModel:
    """Load the model `name`, a result of `resolve_model_name`, or raise `InputError`."""
    try:
        return _load_encoder(name, revision)
    except InputError, MemoryError:
        raise
    except Exception as error:  # The tokenizer and tensor libraries raise plain `Exception`.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        hint = "Check the directory" if Path(name).is_absolute() else "Check the name and the network"
        raise InputError(f"{name}: cannot load this model ({reason}). {hint}.") from error


def load_recorded_model(collection: Collection, embeddings: Embeddings) -> EmbeddingModel:
    """Load the model that produced `embeddings`, or raise `InputError` if its output has changed since."""
    model = load_model(resolve_model_name(embeddings.model or ""), embeddings.manifest.model_revision)
    if not model.reproduces_rows(collection, embeddings):
        raise InputError(
            f"{model.name}: this model no longer gives the embeddings stored in {collection.path}. "
            f"Restore it, or run 'covey embed' with {format_option('force', True)}."
        )
    return model
