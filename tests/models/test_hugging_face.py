"""Hugging Face models, from a folder or the cache. Each worker takes seconds to import them."""

import json

import pytest
from small_models import by_name, norm
from support import ROOT, needs_package, start_server

pytestmark = needs_package("transformers")

SIZES = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
LLAMA = SIZES | {"model_type": "llama", "vocab_size": 99, "intermediate_size": 96}
OTHERS = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16, "vocab_size": 99},
    "vit": SIZES | {"intermediate_size": 96, "image_size": 32},
    "resnet": {"hidden_sizes": [16, 32], "depths": [1, 1], "embedding_size": 8},
    "whisper": {
        "d_model": 48,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "max_source_positions": 20,
    },
}


def folder_with(folder, config):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.mark.slow
def test_a_llama_goes_from_its_config_to_a_checked_swap(server, tmp_path):
    cases = ["batch=2,length=8", "length=8,phase=decode"]
    model = {"model": folder_with(tmp_path, LLAMA), "cases": cases, "dtype": "bf16"}
    profile = server.finish("profile_model", **model)
    assert (profile["weights"], "random" in profile["summary"]) == ("random", True), profile
    found = by_name(profile["hotspots"])
    assert (found["LlamaRMSNorm"]["calls"], "Model" in found) == (7, False)
    assert len(server.call("get_task", task=found["LlamaAttention"]["task"])["cases"]) == 2
    verdict = server.finish("test_model", swaps=[f"LlamaRMSNorm={norm()}"], **model)
    assert (verdict["status"], verdict["swaps"][0]["hits"]) == ("passed", 7), verdict


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*OTHERS, "llama"])
def test_every_hotspot_of_each_kind_of_model_passes_its_own_code(server, tmp_path, kind):
    config = OTHERS.get(kind, LLAMA) | {"model_type": kind}
    cases = {"llama": ["length=8,phase=decode"], "resnet": ["length=32"]}.get(kind, [])
    profile = server.finish("profile_model", model=folder_with(tmp_path, config), cases=cases)
    assert len(profile["hotspots"]) > 5, profile
    for task in (each["task"] for each in profile["hotspots"]):
        verdict = server.check(task, server.call("get_task", task=task)["starter"])
        assert verdict["status"] == "passed", (task, verdict)


@pytest.mark.slow
def test_cached_weights_are_used_without_a_network(home, tmp_path):
    import transformers

    cached = tmp_path / "models--someone--tiny"
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**LLAMA))
    model.model.norm.weight.data.fill_(3)
    model.save_pretrained(cached / "snapshots" / ("0" * 40), max_shard_size="100KB")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("0" * 40)
    with start_server(home, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1") as server:
        swap = f"LlamaRMSNorm={norm(weight='* (1 if (w == 3).all() else w)')}"
        verdict = server.finish(
            "test_model", model="hf:someone/tiny", swaps=[swap], cases=["length=4"]
        )
        assert (verdict["weights"], "at model.norm" in verdict["summary"]) == ("pretrained", True)
        assert "not in the Hugging Face cache" in server.error(
            "profile_model", model="hf:some/other"
        )


@pytest.mark.slow
def test_the_example_goes_the_whole_way(python, tmp_path):
    model = folder_with(tmp_path / "small", LLAMA | {"num_key_value_heads": 2})
    done = python(ROOT / "examples/faster_llama/run.py", model, "batch=2,length=8")
    assert (done.returncode, done.stdout.count(" hits")) == (0, 3), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("case", "words"),
    [("phase=decoding", "'decode'"), ("batch=0", "whole number"), ("seq=4", "no size 'seq'")],
)
def test_a_bad_case_is_refused(server, tmp_path, case, words):
    assert words in server.error("profile_model", model=folder_with(tmp_path, LLAMA), cases=[case])


def test_a_folder_that_is_no_model_is_refused(server, tmp_path):
    assert "has no config.json" in server.error("profile_model", model=str(tmp_path))
    (tmp_path / "config.json").write_text("{")
    assert "not valid JSON" in server.error("profile_model", model=str(tmp_path))
