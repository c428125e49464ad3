"""Right but slow: one token at a time, with the state going through memory at each.

Take 64 tokens at once on the tensor cores, as the reference does, and keep the state in registers.
"""

import torch


def kernel_function(q, k, v, log_decay, beta, state):
    q, k = (each.float().repeat_interleave(v.shape[2] // k.shape[2], dim=2) for each in (q, k))
    q, k = (each * (each.square().sum(dim=3, keepdim=True) + 1e-6).rsqrt() for each in (q, k))
    tokens = q / q.shape[3] ** 0.5, k, v, log_decay.float().exp()[..., None], beta[..., None]
    outs, last = [], state.float()
    for query, key, value, decay, rate in zip(
        *(each[..., None, :].unbind(1) for each in tokens), strict=True
    ):
        last = decay * last
        last = last + key.mT * (rate * (value - key @ last))
        outs.append((query @ last)[:, :, 0])
    return torch.stack(outs, dim=1).to(v.dtype), last.to(state.dtype)
