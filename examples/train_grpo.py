"""A few steps of GRPO with TRL, on a CPU. It needs `pip install trl`, and downloads no model.

A tiny model first learns four replies by heart: a right Triton kernel, a wrong one, plain PyTorch,
and PyTorch behind a decoy launch. Only the first earns a reward, so GRPO makes it more likely.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from datasets import Dataset
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    PrinterCallback,
    set_seed,
)
from trl import GRPOConfig, GRPOTrainer

from kernelbench_core.reward import trl_reward

TASK = """
import torch
def make_inputs():
    return (torch.randn(1000),)
def reference(x):
    return x * 2
"""
PROMPT = "Write a Triton kernel that doubles x.\n"
REPLY = """```python
import torch
import triton
import triton.language as tl

@triton.jit
def double(x, out, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, tl.load(x + at, mask=at < n) * 2, mask=at < n)

def kernel_function(x):
    out = torch.empty_like(x)
    {}
```"""
LAUNCH = "double[(triton.cdiv(len(x), 1024),)](x, out, len(x))"
ENDINGS = [f"{LAUNCH}\n    return out", "return out", "return x * 2", f"{LAUNCH}\n    return x * 2"]
END = "<end>"
GROUP_SIZE = 16
WARM_START_STEPS = 300


def warm_start() -> tuple[Any, Any]:
    """A model that gives each of the replies about as often, and its tokenizer."""
    texts = [PROMPT + REPLY.format(each) + END for each in ENDINGS]
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, special_tokens=[END], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token=END, pad_token=END)
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=2,
            num_attention_heads=4,
            bos_token_id=None,
            eos_token_id=tokenizer.eos_token_id,
        )
    )
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for _ in range(WARM_START_STEPS):
        model(**batch, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model, tokenizer


def printed_reward(
    trainer_state: Any, log_extra: Callable[..., None], **given: Any
) -> list[float | None]:
    """Only to show each step. `trl_reward` can be given to the trainer as it is."""
    columns: dict[str, list[str]] = {}
    rewards = trl_reward(**given, log_extra=columns.__setitem__)
    mean = sum(each or 0 for each in rewards) / len(rewards)
    counts = ", ".join(f"{n} {status}" for status, n in Counter(columns["status"]).most_common())
    print(f"step {trainer_state.global_step + 1}: mean reward {mean:.3f} ({counts})")
    return rewards


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=8)
    steps = parser.parse_args().steps
    set_seed(0)
    torch.set_num_threads(1)  # the model is too small to gain from more
    model, tokenizer = warm_start()
    with tempfile.TemporaryDirectory() as folder:
        trainer = GRPOTrainer(
            model=model,
            processing_class=tokenizer,
            reward_funcs=printed_reward,
            train_dataset=Dataset.from_list([{"prompt": PROMPT, "task": TASK}]),
            args=GRPOConfig(
                output_dir=folder,
                max_steps=steps,
                num_generations=GROUP_SIZE,
                per_device_train_batch_size=GROUP_SIZE,
                max_completion_length=250,
                learning_rate=3e-4,
                use_cpu=True,
                bf16=False,
                save_strategy="no",
                report_to="none",
                disable_tqdm=True,
            ),
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


if __name__ == "__main__":
    main()
