import json
import os
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import run_covey
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey.embedding import pipeline
from covey.embedding.models import EmbeddingModel
from covey.index.embeddings import BLOCK_ROWS, open_embeddings
from covey.options import DEFAULT_EMBEDDING_MODEL

ROWS = np.random.default_rng(0).normal(size=(140, 5)).astype(np.float32)


def read_vectors(path):
    return open_embeddings(covey.Collection(path)).vectors


def read_files(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.fixture
def embedded_texts(monkeypatch):
    """The texts that any model receives from now on, by call."""
    calls = []
    embed_texts = EmbeddingModel.embed_texts
    monkeypatch.setattr(
        EmbeddingModel, "embed_texts", lambda self, texts: calls.append(texts) or embed_texts(self, texts)
    )
    return calls


def test_model_embeds_titles_and_texts_and_then_only_appended_documents(
    path, model, documents, new_documents, compute_embeddings, embedded_texts
):
    summary = covey.add_embeddings(path, model=model)
    assert summary == {"model": str(model), "dimensions": 12, "documents": 120, "added": 120}
    covey.ingest(new_documents, path, append=True)
    assert covey.info(path)["embeddings"]["documents"] == 120
    embedded_texts.clear()
    assert covey.add_embeddings(path)["added"] == 20
    assert list(map(len, embedded_texts)) == [8, 20]  # The first call checks that the model is unchanged.
    vectors = read_vectors(path)
    assert_allclose(vectors, compute_embeddings(documents + new_documents), atol=1e-5)
    assert not vectors.flags.writeable and not vectors.flags.owndata
    assert covey.add_embeddings(path)["added"] == 0


def test_interrupted_job_is_invisible_and_resumes(path, model, documents, compute_embeddings, monkeypatch):
    monkeypatch.setattr(pipeline, "_DOCUMENTS_PER_BATCH", 25)
    monkeypatch.setattr(pipeline, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    covey.add_embeddings(path, ROWS[:120])
    read_texts = pipeline.read_texts

    def read_until_interrupt(collection, positions):
        if positions[0] == 75:
            raise KeyboardInterrupt
        return read_texts(collection, positions)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pipeline, "read_texts", read_until_interrupt)
        covey.add_embeddings(path, model=model, force=True)
    assert_array_equal(read_vectors(path), ROWS[:120])
    assert covey.add_embeddings(path, model=model, force=True)["added"] == 45
    assert_allclose(read_vectors(path), compute_embeddings(documents), atol=1e-5)
    assert len(list(path.rglob("*.f32"))) == 1


def test_changed_or_different_model_is_refused(path, model, save_model, new_documents, tmp_path):
    directory = save_model(tmp_path / "model")
    covey.add_embeddings(path, model=directory)
    covey.ingest(new_documents, path, append=True)
    with pytest.raises(covey.InputError, match="its embeddings are from .*force=True"):
        covey.add_embeddings(path, model=model)
    save_model(directory, scale=-1)
    with pytest.raises(covey.InputError, match="no longer gives the embeddings"):
        covey.add_embeddings(path)
    assert covey.add_embeddings(path, force=True)["added"] == 140


def test_other_models_load_through_sentence_transformers(path, tmp_path, monkeypatch, documents):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(covey.InputError, match=r"Install covey\[sentence-transformers\]"):
        covey.add_embeddings(path, model=tmp_path)

    class StubTransformer:
        def __init__(self, model_name_or_path, *, revision, trust_remote_code):
            assert (model_name_or_path, revision, trust_remote_code) == (str(tmp_path), None, False)

        def encode(self, sentences, *, show_progress_bar):
            return np.array([[len(sentence), 1] for sentence in sentences])

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=StubTransformer)
    )
    monkeypatch.setitem(sys.modules, "transformers.utils.logging", SimpleNamespace(set_tqdm_hook=id))
    covey.add_embeddings(path, model=tmp_path)
    expected = [[len(document["title"]) + 1 + len(document["text"]), 1] for document in documents[:-1]]
    assert_array_equal(read_vectors(path), [*expected, [0, 0]])


def test_transformer_loads_without_a_progress_bar(path, model, tmp_path, capfd):
    pytest.importorskip("sentence_transformers")
    import transformers

    directory = tmp_path / "bert"
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(model / "tokenizer.json"), pad_token="[UNK]"
    )
    tokenizer.save_pretrained(directory)
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), hidden_size=12, intermediate_size=12, num_hidden_layers=1
    )
    transformers.BertModel(config).save_pretrained(directory)
    capfd.readouterr()
    assert covey.add_embeddings(path, model=directory)["dimensions"] == 12
    assert "Loading weights" not in capfd.readouterr().err
    transformers.BertModel.from_pretrained(directory)
    assert "Loading weights" in capfd.readouterr().err  # The caller's own bars are unchanged.


def test_invalid_model_directory_is_an_input_error(path, model, tmp_path):
    with pytest.raises(covey.InputError, match="no such model directory"):
        covey.add_embeddings(path, model=tmp_path / "missing")
    shutil.copytree(model, tmp_path / "broken")
    (tmp_path / "broken" / "tokenizer.json").write_text("{")
    with pytest.raises(covey.InputError, match="cannot load this model"):
        covey.add_embeddings(path, model=tmp_path / "broken")


def test_default_model_ranks_a_paraphrase_first(tmp_path, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(hub.try_to_load_from_cache(DEFAULT_EMBEDDING_MODEL, "model.safetensors"), str):
        pytest.skip(f"{DEFAULT_EMBEDDING_MODEL} is not in the Hugging Face cache")
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    collection = covey.ingest(
        ["a doctor treats patients", "physician in hospital", "football match"], tmp_path / "c"
    )
    assert covey.add_embeddings(collection)["dimensions"] == 256
    first, paraphrase, unrelated = open_embeddings(collection).vectors
    assert first @ paraphrase > first @ unrelated + 0.3


@pytest.mark.parametrize(
    "kind", ["npy", "npz", "npz-ids", "lists", "lists-ids", "url", "wide", "mapping", "frame"]
)
def test_imported_rows_follow_document_order_or_ids(path, tmp_path, kind):
    rows, file = ROWS[:120], tmp_path / "vectors"
    order = np.random.default_rng(1).permutation(120)
    ids = np.array(covey.Collection(path).docnos)[order]
    frame = pd.DataFrame(rows[order], index=ids).rename(columns=str)
    with file.open("wb") as output:
        source = {
            "npy": lambda: np.save(output, np.asfortranarray(rows, ">f8")),
            "npz": lambda: np.savez(output, rows),
            "npz-ids": lambda: np.savez_compressed(
                output, keys=ids, embeddings=rows[order], umap=rows[:, :2]
            ),
            "lists": lambda: pd.DataFrame({"score": 0.5, "values": list(rows)}).to_parquet(output),
            "lists-ids": lambda: pd.DataFrame({"Doc ID": ids, "vector": list(rows[order])}).to_parquet(
                output
            ),
            "url": lambda: pd.DataFrame({"row": range(120), "url": ids, "e": list(rows[order])}).to_parquet(
                output
            ),
            "wide": lambda: frame.to_parquet(output),
            "mapping": lambda: dict(zip(ids, rows[order], strict=True)),
            "frame": lambda: frame,
        }[kind]()
    covey.add_embeddings(path, file if source is None else source)
    assert_array_equal(read_vectors(path), rows)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ROWS[:19], "has 19 rows.*140 documents, or for the 20 new"),
        (ROWS[:20, :4], "has 4 dimensions, but the stored embeddings have 5"),
        (np.vstack([ROWS[:19], [[np.nan] * 5]]), "row 20: has NaN"),
        (np.full((20, 5), 1e300), "row 1: has NaN or a value that is infinite"),
        (ROWS[::-1], "the row of D0 differs"),
        ({"nobody": ROWS[0]}, "no document has the id nobody"),
        ({"ND0": ROWS[0]}, "no row for 19 of the documents, such as ND1"),
        (pd.DataFrame(ROWS[:2], index=["ND0", "ND0"]), "ND0 has several rows"),
        ([[1, 2], [3]], "differ in length"),
        (ROWS[0], "Pass a dense matrix"),
        (__file__, "not a .npy"),
        (None, "no model is recorded"),
    ],
)
def test_invalid_rows_change_nothing(path, new_documents, source, message):
    covey.add_embeddings(path, ROWS[:120])
    covey.ingest(new_documents, path, append=True)
    files = read_files(path)
    with pytest.raises(covey.InputError, match=message):
        covey.add_embeddings(path, source)
    assert read_files(path) == files


@pytest.mark.parametrize("start", [0, 120])
def test_append_takes_all_rows_or_new_ones_and_spares_hard_linked_copies(
    path, new_documents, tmp_path, start
):
    covey.add_embeddings(path, ROWS[:120])
    copy = shutil.copytree(path, tmp_path / "copy", copy_function=os.link)
    files = read_files(copy)
    covey.ingest(new_documents, path, append=True)
    assert covey.add_embeddings(path, ROWS[start:])["added"] == 20
    assert_array_equal(read_vectors(path), ROWS)
    assert read_files(copy) == files


def test_late_error_leaves_no_rows_and_prefix_checksums_depend_only_on_content(tmp_path):
    rows = np.random.default_rng(0).random((2 * BLOCK_ROWS + 10, 2), np.float32)
    old_count = BLOCK_ROWS - 3
    collection = covey.ingest({f"A{index}": "word" for index in range(old_count)}, tmp_path / "c")
    covey.add_embeddings(collection, rows[:old_count])
    checksum = open_embeddings(collection).compute_prefix_checksum(old_count)
    collection = covey.ingest(
        {f"B{index}": "word" for index in range(old_count, len(rows))}, collection.path, append=True
    )
    files = read_files(collection.path)
    with pytest.raises(covey.InputError, match="NaN"):
        covey.add_embeddings(collection, np.vstack([rows[:-1], [[np.nan, 0]]]))
    assert read_files(collection.path) == files
    covey.add_embeddings(collection, rows)
    assert open_embeddings(collection).compute_prefix_checksum(old_count) == checksum
    appended_checksum = open_embeddings(collection).compute_prefix_checksum(len(rows))
    covey.add_embeddings(collection, rows, force=True)
    assert open_embeddings(collection).compute_prefix_checksum(len(rows)) == appended_checksum
    assert_array_equal(read_vectors(collection.path), rows)


@pytest.mark.parametrize("pattern", ["*.f32", "manifest"])
@pytest.mark.parametrize("damage", [lambda content: content[:-1], lambda content: b"?" + content[1:]])
def test_verify_finds_damage_and_force_repairs_it(path, pattern, damage):
    covey.add_embeddings(path, ROWS[:120])
    file = next(path.rglob(pattern))
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(covey.DamagedError, match=file.name):
        covey.verify(path)
    covey.add_embeddings(path, ROWS[:120], force=True)
    assert covey.verify(path)["documents"] == 120


@pytest.mark.parametrize("document_count", [120, 50])
def test_forced_ingest_drops_embeddings(path, documents, document_count):
    covey.add_embeddings(path, ROWS[:120])
    assert covey.ingest(documents[:document_count], path, force=True).info()["embeddings"] is None
    assert not list(path.rglob("*.f32"))


def test_commands(path, tmp_path):
    file = tmp_path / "emb.npy"
    np.save(file, ROWS[:120])
    assert "covey embed" in run_covey("ingest", file, "-o", tmp_path / "other", expect_success=False).stderr
    assert json.loads(run_covey("embed", path, "--from", file, "--json").stdout)["added"] == 120
    assert "120 documents, 5 dimensions, imported" in run_covey("info", path).stdout
