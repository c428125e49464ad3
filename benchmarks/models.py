"""Whether `profile_model` and its predictions are true, and how long they take. Needs a GPU.

python benchmarks/models.py [llama] [families]

`llama` sets its shares beside torch.profiler's, and each kernel's predicted gain beside the
measured one. `families` sends five kinds of model, with random weights, the whole way.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import anyio
import torch
import transformers
from harness import ROOT, call, fresh_server
from mcp import Client
from torch.profiler import ProfilerActivity, profile, record_function

LLAMA, BATCH, LENGTH = ROOT / "examples/faster_llama", 8, 1024
PREFILL = f"batch={BATCH},length={LENGTH}"
FAMILIES = {
    "GPT2Config": "batch=8,length=512",
    "ViTConfig": "batch=32",
    "ResNetConfig": "batch=32",
    "WhisperConfig": "batch=4",
}
HOTSPOTS_TRIED = 3


def profilers_shares() -> dict[str, float]:
    """Each kernel goes to the innermost module around the operator that launched it."""
    with torch.device("cuda"):
        config = transformers.AutoConfig.from_pretrained(LLAMA)
        model = transformers.AutoModel.from_config(config).eval()
        tokens = torch.randint(config.vocab_size, (BATCH, LENGTH))
    for module in model.modules():
        module.forward = record_function(f"@{type(module).__name__}")(module.forward)
    with torch.no_grad():
        model(tokens, use_cache=False)
        with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as trace:
            model(tokens, use_cache=False)
            torch.cuda.synchronize()
    times_us = Counter[str]()
    for event in trace.events() or ():
        owner = event
        while owner and not owner.name.startswith("@"):
            owner = owner.cpu_parent
        if owner:
            kernels = (each for each in event.kernels if not each.name.startswith("@"))
            times_us[owner.name[1:]] += sum(each.duration for each in kernels)
    return {name: time_us / times_us.total() for name, time_us in times_us.items()}


async def shown(
    client: Client, tool: str, label: str = "Llama", /, **arguments: Any
) -> dict[str, Any]:
    result = await call(client, tool, **arguments)
    print(f"{label}, {tool}: {result['status']} in {result['waited_s']:.1f} s: {result['summary']}")
    return result


async def llama(client: Client) -> None:
    model = {"model": str(LLAMA), "cases": [PREFILL]}
    for _ in ("cold", "warm"):
        found = await shown(client, "profile_model", **model)
    await shown(client, "profile_model", model=str(LLAMA), cases=["length=1024,phase=decode"])
    theirs = profilers_shares()
    torch.cuda.empty_cache()
    for hotspot in found["hotspots"]:
        name = hotspot["name"]
        print(f"{name}: {hotspot['share']:.1%}, and by torch.profiler {theirs.get(name, 0):.1%}")
        if (kernel := LLAMA / f"{name}.py").exists():
            alone = await shown(client, "build_and_test", task=hotspot["task"], kernel=str(kernel))
            whole = await shown(client, "test_model", swaps=[f"{name}={kernel}"], **model)
            if alone.get("model_speedup") and whole["speedup"]:
                predicted, measured = alone["model_speedup"] - 1, whole["speedup"] - 1
                print(f"    A gain of {predicted:.1%} predicted and {measured:.1%} measured.")


async def families(client: Client) -> None:
    async with anyio.create_task_group() as tasks:  # most of their time goes to imports
        for config, case in FAMILIES.items():
            tasks.start_soon(family, client, config, case)


async def family(client: Client, config: str, case: str) -> None:
    """A starter is its module's own code, so it must pass."""
    with tempfile.TemporaryDirectory() as folder:
        getattr(transformers, config)().save_pretrained(Path(folder))
        model = {"model": folder, "cases": [case], "dtype": "bf16"}
        found, swaps = await shown(client, "profile_model", config, **model), []
        for hotspot in found["hotspots"][:HOTSPOTS_TRIED]:
            name, task = hotspot["name"], hotspot["task"]
            starter = (await call(client, "get_task", task=task))["starter"]
            await shown(client, "build_and_test", f"{config} {name}", task=task, kernel=starter)
            swaps.append(f"{name}={starter}")
        await shown(client, "test_model", config, swaps=swaps, **model)


async def main(parts: list[str]) -> None:
    async with fresh_server() as client:
        for part in parts or ("llama", "families"):
            await {"llama": llama, "families": families}[part](client)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1:])
