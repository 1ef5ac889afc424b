import numpy as np
import pytest
from helpers import make_topical_documents
from model2vec import StaticModel
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

import covey


@pytest.fixture(scope="session")
def documents():
    return [*make_topical_documents(119), {"id": "blank", "title": "", "text": "", "label": ""}]


@pytest.fixture(scope="session")
def new_documents():
    return [document | {"id": f"N{document['id']}"} for document in make_topical_documents(20, seed=1)]


@pytest.fixture(scope="session")
def word_vectors():
    """Random vectors. Those of one topic's words share a direction."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 12))
    vectors = {"[UNK]": np.zeros(12), "Story": rng.normal(size=12)}
    vectors |= {f"common{rank}": 0.2 * rng.normal(size=12) for rank in range(300)}
    for topic, centre in enumerate(centres):
        vectors |= {f"topic{topic}word{rank}": centre + rng.normal(size=12) for rank in range(60)}
    return vectors


@pytest.fixture(scope="session")
def save_model(word_vectors):
    def save_scaled_model(directory, scale=1):
        tokenizer = Tokenizer(WordLevel({word: index for index, word in enumerate(word_vectors)}, "[UNK]"))
        tokenizer.pre_tokenizer = Whitespace()
        StaticModel(scale * np.array(list(word_vectors.values()), np.float32), tokenizer).save_pretrained(
            directory
        )
        return directory

    return save_scaled_model


@pytest.fixture(scope="session")
def model(save_model, tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def compute_embeddings(word_vectors):
    """The oracle of `model`: the mean vector of the known words in each title and text."""

    def compute_means(documents):
        word_lists = [f"{document['title']} {document['text']}".split() for document in documents]
        known_lists = [[word for word in words if word in word_vectors] or ["[UNK]"] for words in word_lists]
        return np.array([np.mean([word_vectors[word] for word in words], axis=0) for words in known_lists])

    return compute_means


@pytest.fixture
def path(documents, tmp_path):
    return covey.ingest(documents, tmp_path / "collection").path
