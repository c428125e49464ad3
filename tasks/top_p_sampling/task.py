"""Draw each row's next token from float32 logits, with its own temperature and top-p.

`logits` is (rows, vocabulary). `temperature` and `top_p` hold a positive float32 for each row, and
the result an int32. A token is in the nucleus if the likelier ones hold less than `top_p` of the
probability. Of tokens that tie at the cut, any may be left out. Any random numbers will do.
"""

import torch

# Qwen3's vocabulary, on a step of decoding 256 sequences.
CASES = [{"rows": 256, "vocabulary": 151936}]
UNTIMED = [{"rows": 22, "vocabulary": 1001}]
KEEP_RANGE = ["temperature", "top_p"]
ROUNDING = 1e-3  # allowed in the probability above a token, and in the ratio of two that tie


def make_inputs(rows, vocabulary, dtype=torch.float32):
    prompts = (rows + 1) // 2
    # Zipf's law. The nuclei run from one token to much of the vocabulary, which the first and
    # last rows have, so that a fault at an edge shows.
    ranks = torch.randperm(vocabulary).add(1).log()
    turns = torch.arange(vocabulary) + torch.randint(vocabulary, (prompts, 1))
    steepness = 2.5 - 1.5 * torch.linspace(-1, 1, prompts)[:, None].abs()
    logits = 20 - steepness * ranks[turns % vocabulary] + torch.randn(prompts, vocabulary) / 2
    logits[1::5, [0, -1]] = 30 + torch.randn_like(logits[1::5, :2]) / 16  # a yes or a no
    temperature = 0.6 + 0.6 * torch.rand(prompts)
    # Those two hold far more than their 0.6, so a sampler that takes that for their sum shows it.
    top_p = torch.tensor([0.95, 0.6, 0.9, 1.0, 0.5]).repeat(prompts)[:prompts]
    # Two samples of each prompt, so that rows which share a random number show it.
    return tuple(
        each.repeat_interleave(2, 0)[:rows] for each in (logits.to(dtype), temperature, top_p)
    )


def reference(logits, temperature, top_p):
    ranked, tokens = (logits.float() / temperature[:, None]).softmax(1).sort(1, descending=True)
    ranked = ranked * (ranked.cumsum(1) - ranked < top_p[:, None])
    # Of exponential clocks with those rates, each is first with its share of their sum.
    first = (ranked / torch.empty_like(ranked).exponential_()).argmax(1, keepdim=True)
    return tokens.gather(1, first)[:, 0].int()


def output_cdf(draws, logits, temperature, top_p):
    """Likeliest first, among the tokens that are in the nucleus whatever the ties and rounding."""
    assert ((draws >= 0) & (draws < logits.shape[1])).all(), "a token is out of range"
    ranked, tokens = logits.float().sort(1, descending=True)
    odds = (ranked.double() / temperature[:, None]).softmax(1)
    above = odds.cumsum(1) - odds
    excess = above - top_p[:, None]
    fewest, most = ((excess < error).sum(1, keepdim=True) for error in (-ROUNDING, ROUNDING))
    tie = ROUNDING * temperature[:, None] + 1e-6 * ranked[:, :1].abs()  # float32's last digits
    is_possible = (ranked + tie >= ranked.gather(1, (most - 1).clamp(min=0))) & (odds > 0)
    is_certain = ranked - tie > ranked.gather(1, fewest.clamp(max=logits.shape[1] - 1))

    ranks = torch.arange(logits.shape[1], device=logits.device).expand_as(tokens)
    places = torch.empty_like(tokens).scatter_(1, tokens, ranks).gather(1, draws.T.long())
    assert is_possible.gather(1, places).all(), "a token is outside its row's nucleus"
    total = (odds * is_certain).sum(1, keepdim=True)
    below, through = (each.gather(1, places) / total for each in (above, above + odds))
    counts = is_certain.gather(1, places)  # any other draw spans 0 to 1, and so says nothing
    return below.where(counts, 0).T, through.where(counts, 1).T


def flashinfer(logits, temperature, top_p):
    from flashinfer import sampling

    return sampling.top_p_sampling_from_probs(sampling.softmax(logits, temperature), top_p)


LIBRARIES = {"FlashInfer": flashinfer}


def flops(rows, vocabulary):
    return 4 * rows * vocabulary


def bytes_moved(rows, vocabulary, dtype=torch.float32):
    return rows * (vocabulary * dtype.itemsize + 2 * torch.float32.itemsize + torch.int32.itemsize)
