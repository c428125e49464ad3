"""Right but unfused: every step goes through memory, and the layout changes twice.

Keep the channels last throughout. GLU fits at the end of the first product, batch norm and swish at
the end of the depthwise convolution, and the residual at the end of the second product.
"""

from torch.nn import functional

EPS = 1e-5


def pointwise(x, weight, bias):
    return functional.linear(x, weight.squeeze(2), bias)


def kernel_function(x, layer_norm, expand, depthwise, running_mean, running_var, batch_norm, mix):
    channels = x.shape[2]
    y = functional.layer_norm(x, (channels,), *layer_norm, EPS)
    y = functional.glu(pointwise(y, *expand)).mT.contiguous()
    y = functional.conv1d(y, *depthwise, padding="same", groups=channels)
    y = functional.batch_norm(y, running_mean, running_var, *batch_norm, eps=EPS)
    return x + pointwise(functional.silu(y).mT.contiguous(), *mix)
