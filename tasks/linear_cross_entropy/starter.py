"""Right but slow: autograd keeps all the logits, in float32 and more than once.

The loss is one number, so its gradients can be worked out in the forward pass, a chunk of tokens
at a time, and only scaled in the backward pass.
"""

import torch

IGNORED = -100


def kernel_function(x, weight, targets):
    log_odds = (x @ weight.T).float().log_softmax(dim=1)
    chosen = log_odds.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    return -torch.where(targets == IGNORED, 0.0, chosen).sum()
