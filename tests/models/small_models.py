"""A small transformer, and kernels for its norm."""

from support import code, function

MODEL = code("""
    import torch.nn.functional as F
    from torch import nn

    batch, length, width, layers = 4, 32, 64, 3

    class RMSNorm(nn.Module):
        def __init__(self, eps=1e-6):
            super().__init__()
            self.weight, self.eps = nn.Parameter(torch.ones(width)), eps
        def forward(self, x):
            y = x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + self.eps)
            return self.weight * y.to(x.dtype)

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.qkv = nn.Linear(width, 3 * width, bias=False)
            self.scaled = lambda x: x / 2
        def forward(self, x, mask):
            q, k, v = self.qkv(x).chunk(3, -1)
            return self.scaled(F.scaled_dot_product_attention(q, k, v, attn_mask=mask))

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Embedding(50, width), nn.Linear(width, 50)
            self.norms = nn.ModuleList(RMSNorm() for _ in range(layers))
            self.attentions = nn.ModuleList(Attention() for _ in range(layers))
            self.drop, self.unused = nn.Dropout(0.1), nn.Tanh()
        def forward(self, ids):
            x = self.drop(self.embed(ids))
            mask = x.new_full((length, length), -torch.inf).triu(1)
            for norm, attention in zip(self.norms, self.attentions):
                x = x + attention(norm(x), mask=mask)
            return self.head(x)

    def get_inputs():
        return [torch.randint(50, (batch, length))]
""")


def norm(eps="1e-6", weight="* w", arguments="h, w"):
    scale = f"torch.rsqrt(h.float().square().mean(-1, True) + {eps})"
    return function(f"return (h.float() * {scale} {weight}).to(h.dtype)", arguments)


def model_of(layers, inputs="torch.randn(8, 16)", classes=""):
    return (
        code("\nfrom torch import nn\n")
        + code(classes or "\n")
        + (
            "class Model(nn.Sequential):\n"
            f"    def __init__(self):\n        super().__init__({layers})\n"
            f"def get_inputs():\n    return [{inputs}]\n"
        )
    )


def by_name(entries):
    return {each["name"]: each for each in entries}
