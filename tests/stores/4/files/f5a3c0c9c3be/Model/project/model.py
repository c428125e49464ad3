import torch


class Softmax(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.softmax = torch.nn.Parameter(torch.randn(16)), Softmax()

    def forward(self, x):
        return self.softmax(x * self.scale)


def get_inputs():
    return [torch.randn(8, 16)]
