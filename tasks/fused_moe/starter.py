"""Right but slow: the host waits to learn each expert's tokens, then launches small products.

Sort the tokens by expert on the GPU, and let each tile of one large launch look up its expert.
"""

import torch


def kernel_function(x, gate_up, down, chosen, weights):
    out = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(len(down)):
        tokens, places = torch.where(chosen == expert)
        gate, up = (x[tokens] @ gate_up[expert].T).chunk(2, dim=1)
        outputs = (torch.nn.functional.silu(gate) * up) @ down[expert].T
        out[tokens] += outputs * weights[tokens, places, None]
    return out.to(x.dtype)
