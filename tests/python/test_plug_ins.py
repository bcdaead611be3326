"""What the plug-ins do without an engine. tests/engines runs them in the real ones."""

from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import models
import rollcast
from rollcast._loader import serve_update
from rollcast.engines._releases import KNOWN, require_known
from rollcast.engines._updates import guide_for
from rollcast.worker import _Callbacks
from tools.conda_prefix import pins


@pytest.mark.parametrize("engine", KNOWN)
def test_the_known_releases_are_those_that_the_suites_run(engine):
    tested = pins("engines")[engine.lower()].split()
    assert all(any(release.startswith(series) for release in tested) for series in KNOWN[engine])
    for release in tested:
        for suffix in ("", ".post1", "+cpu", ".dev3+g12ab"):
            require_known(engine, release + suffix)


@pytest.mark.parametrize("release", ["0.5.2", "0.5.230", "0.5.24", "1.1.0", "11.0", "dev"])
def test_another_release_is_refused_unless_the_user_insists(release, monkeypatch, caplog):
    with pytest.raises(rollcast.UnsupportedError, match=f"this is {release}.*ROLLCAST_ANY_ENGINE"):
        require_known("SGLang", release)
    monkeypatch.setenv("ROLLCAST_ANY_ENGINE", "1")
    require_known("SGLang", release)
    assert f"this is {release}" in caplog.text
    monkeypatch.setenv("ROLLCAST_ANY_ENGINE", "maybe")
    with pytest.raises(rollcast.InvalidInputError, match="must be 0 or 1"):
        require_known("SGLang", release)


def update(weights, folder):
    """What an engine that was started from `folder` is given to load."""
    config = SimpleNamespace(hf_config=None, revision=None)
    guide, received = guide_for(str(folder), config, whole_layers=False), {}
    loader = _Callbacks(received.update, None, "cpu")
    ps = rollcast.ParameterServer(auto_pg=False)
    ps.register_checkpoint("step", named_tensors=weights)
    ps.update(
        "step", lambda handles: serve_update(handles[0][1], loader, "cpu", guide), partial=False
    )
    return received


def test_stacked_experts_arrive_as_transformers_saves_them(tmp_path):
    sizes = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
    model = models.make_model("qwen3", 1, model_type="qwen3_moe", **sizes)
    saved = load_file(models.save(model, tmp_path) / "model.safetensors")
    assert model.state_dict().keys() != saved.keys()
    torch.testing.assert_close(update(model.state_dict(), tmp_path), saved, rtol=0, atol=0)


def test_the_check_of_names_can_be_off(tiny, tmp_path, monkeypatch, caplog):
    stray = {"stray": torch.ones(1)}
    with pytest.raises(rollcast.UpdateError, match=r"has no 'stray'.*untouched"):
        update(stray, tiny.a_folder)
    assert update(stray, tmp_path) == stray
    assert "cannot check updates" in caplog.text
    monkeypatch.setenv("ROLLCAST_ANY_TENSORS", "1")
    assert update(stray, tiny.a_folder) == stray
