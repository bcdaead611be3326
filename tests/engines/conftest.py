from types import SimpleNamespace

import pytest
import transformers

import models

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def pair(folders, **settings):
    a, b = (models.make_model("qwen3", seed, **settings) for seed in (1, 2))
    return SimpleNamespace(
        a=a,
        b=b,
        a_folder=models.save(a, folders.mktemp("a"), "qwen"),
        b_folder=models.save(b, folders.mktemp("b"), "qwen"),
    )


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Two sets of weights for one tiny model, and the folders that hold them."""
    return pair(tmp_path_factory, tie_word_embeddings=True)


@pytest.fixture(scope="session")
def experts(tmp_path_factory):
    """The same for a mixture of experts. They are stacked in memory, and apart on disk."""
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    return pair(tmp_path_factory, model_type="qwen3_moe", **sizes)
