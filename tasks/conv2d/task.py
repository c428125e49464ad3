"""A float16 3x3 convolution of NCHW images, padded to keep their size."""

import torch

# The third stage of WeSpeaker's ResNet-34 speaker model, on 200 frames of 80 mel bins.
CASES = [{"batch": 128, "c_in": 128, "c_out": 128, "height": 20, "width": 50}]
UNTIMED = [{"batch": 2, "c_in": 19, "c_out": 21, "height": 7, "width": 13}]
CONSTANT = ["weight"]


def make_inputs(batch, c_in, c_out, height, width, dtype=torch.float16):
    x = torch.randn(batch, c_in, height, width)
    weight = torch.randn(c_out, c_in, 3, 3) / (9 * c_in) ** 0.5
    return x.to(dtype), weight.to(dtype)


def reference(x, weight):
    return torch.nn.functional.conv2d(x, weight, padding=1)


LIBRARIES = {"cuDNN": reference}


def flops(batch, c_in, c_out, height, width):
    return 2 * batch * height * width * c_out * c_in * 9


def bytes_moved(batch, c_in, c_out, height, width, dtype=torch.float16):
    return (batch * (c_in + c_out) * height * width + c_out * c_in * 9) * dtype.itemsize
