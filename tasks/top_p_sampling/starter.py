"""Right but slow: it sorts the whole vocabulary, to keep a few tokens.

Draw from all of it instead, and draw again if the likelier tokens already hold `top_p`.
"""

import torch


def kernel_function(logits, temperature, top_p):
    ranked, tokens = logits.sort(dim=1, descending=True)
    sums = (ranked.float() / temperature[:, None]).softmax(dim=1).cumsum(dim=1)
    last = (sums[:, :-1] < top_p[:, None]).sum(dim=1, keepdim=True)
    kept = sums.gather(1, last)
    place = torch.searchsorted(sums, kept * torch.rand_like(kept))
    return tokens.gather(1, place.minimum(last))[:, 0].int()
