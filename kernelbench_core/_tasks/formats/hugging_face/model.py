"""Building a Hugging Face model, and inputs for the kind that it is."""

import inspect
from functools import partial
from typing import Any

import safetensors.torch
import torch
import transformers
from torch import nn

from ...._device.current import device
from ...sources.cases import case_name
from ...sources.importing import Checkout
from ..base import Case, Problem

_DEFAULT_LENGTH, _DEFAULT_IMAGE_SIDE, _DEFAULT_SAMPLES = 512, 224, 160_000


def load_cases(checkout: Checkout, cases: list[dict[str, Any]]) -> list[Case]:
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(checkout.root, trust_remote_code=False)
    named = (getattr(transformers, each, None) for each in config.architectures or ())
    kind = next(filter(None, named), None) or transformers.MODEL_MAPPING[type(config)]
    kind = kind[0] if isinstance(kind, tuple) else kind
    defaults: dict[str, Any] = {"batch": 1}
    if kind.main_input_name == "input_ids":
        defaults["length"] = min(_DEFAULT_LENGTH, _longest(config) or _DEFAULT_LENGTH)
    all_sizes = [defaults | each for each in cases or [{}]]
    return [
        Case(case_name(sizes), timed=True, open=partial(_problem, checkout, config, kind, sizes))
        for sizes in all_sizes
    ]


def _problem(
    checkout: Checkout, config: Any, kind: Any, sizes: dict[str, Any], floats: Any
) -> Problem:
    dtype = floats or config.dtype or torch.float32
    decodes, length = sizes.get("phase") == "decode", sizes.get("length", 0)
    takes_cache = bool(_cache_parameter(kind))
    is_text = kind.main_input_name == "input_ids"
    if decodes and (config.is_encoder_decoder or not (takes_cache and is_text)):
        raise ValueError(f"phase=decode needs a decoder-only language model, not {kind.__name__}")
    if is_text and (longest := _longest(config)) and length + decodes > longest:
        raise ValueError(f"length={length} is beyond the {longest} positions of this model")

    def draw_inputs() -> list[Any]:
        if decodes:
            text = config.get_text_config()
            return [_tokens(text, sizes["batch"], 1), _cache(text, sizes["batch"], length, dtype)]
        return [_main_input(config, kind.main_input_name, sizes, dtype)]

    def constructor_args() -> list[Any]:
        return [partial(_construct, checkout, config, kind, dtype), kind.main_input_name]

    return Problem(draw_inputs=draw_inputs, reference=Model, constructor_args=constructor_args)


class Model(nn.Module):
    """It returns only tensors. Of an encoder and a decoder, it runs the encoder."""

    WRAPS = "model"  # so that it is no hotspot itself

    def __init__(self, construct: Any, input_name: str) -> None:
        super().__init__()
        model = construct()
        self.model = (model.get_encoder() if model.config.is_encoder_decoder else model).train()
        self._cache_name = _cache_parameter(type(self.model))
        takes = inspect.signature(self.model.forward).parameters
        self._input_name = input_name
        self._options = {"use_cache": False} if "use_cache" in takes else {}

    def forward(self, main_input: torch.Tensor, cache: Any = None) -> dict[str, torch.Tensor]:
        options = self._options if cache is None else {self._cache_name: cache, "use_cache": True}
        returned = self.model(**{self._input_name: main_input}, **options)
        found = {name: each for name, each in returned.items() if isinstance(each, torch.Tensor)}
        for number, layer in enumerate(cache.layers if cache is not None else ()):
            found[f"new keys {number}"] = layer.keys[..., -1, :]
            found[f"new values {number}"] = layer.values[..., -1, :]
        return found


def _construct(checkout: Checkout, config: Any, kind: Any, dtype: torch.dtype) -> Any:
    if not checkout.source.data or torch.get_default_device().type == "meta":
        return kind._from_config(config, dtype=dtype)
    assert checkout.open_data
    weights: dict[str, torch.Tensor] = {}
    for name in checkout.source.data:
        with checkout.open_data(name) as file:
            weights |= safetensors.torch.load(file.read())
    with torch.device("cpu"):
        model = kind.from_pretrained(None, config=config, state_dict=weights, dtype=dtype)
    return model.to(device().place)


def _cache_parameter(kind: Any) -> str:
    """Releases of transformers differ in it."""
    parameters = inspect.signature(kind.forward).parameters
    return next((each for each in ("cache", "past_key_values") if each in parameters), "")


def _longest(config: Any) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def _main_input(config: Any, name: str, sizes: dict[str, Any], dtype: torch.dtype) -> torch.Tensor:
    batch, length = sizes["batch"], sizes.get("length")
    if name == "input_ids":
        return _tokens(config.get_text_config(), batch, sizes["length"])
    if name == "pixel_values":
        side = length or getattr(config, "image_size", None) or _DEFAULT_IMAGE_SIDE
        sides = (side, side) if isinstance(side, int) else side
        return torch.randn(batch, getattr(config, "num_channels", 3), *sides, dtype=dtype)
    if name == "input_features" and hasattr(config, "max_source_positions"):
        frames = length or 2 * config.max_source_positions
        return torch.randn(batch, config.num_mel_bins, frames, dtype=dtype)
    if name == "input_values":
        return torch.randn(batch, length or _DEFAULT_SAMPLES, dtype=dtype)
    raise ValueError(
        f"there is no way to draw this model's {name}. Wrap it in a file with Model and get_inputs"
    )


def _tokens(config: Any, batch: int, length: int) -> torch.Tensor:
    return torch.randint(config.vocab_size, (batch, length))


def _cache(config: Any, batch: int, length: int, dtype: torch.dtype) -> Any:
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    cache = transformers.DynamicCache(config=config)
    for layer in range(config.num_hidden_layers):
        keys, values = (torch.randn(batch, heads, length, width, dtype=dtype) for _ in range(2))
        cache.update(keys, values, layer)
    return cache
