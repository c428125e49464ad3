"""A float16 3x3 convolution of NCHW images with stride 2, a bias and ReLU."""

import torch

# The second subsampling layer of ESPnet's Conformer at width 512, on 1,000 frames of 80 mel bins.
CASES = [{"batch": 8, "c_in": 512, "c_out": 512, "height": 499, "width": 39}]
UNTIMED = [{"batch": 2, "c_in": 19, "c_out": 21, "height": 14, "width": 11}]
CONSTANT = ["weight", "bias"]


def make_inputs(batch, c_in, c_out, height, width, dtype=torch.float16):
    x = torch.randn(batch, c_in, height, width)
    weight = torch.randn(c_out, c_in, 3, 3) / (9 * c_in) ** 0.5
    return x.to(dtype), weight.to(dtype), torch.randn(c_out, dtype=dtype)


def reference(x, weight, bias):
    return torch.nn.functional.conv2d(x, weight, bias, stride=2).relu()


def fused(x, weight, bias):
    return torch.cudnn_convolution_relu(x, weight, bias, (2, 2), (0, 0), (1, 1), 1)


LIBRARIES = {"cuDNN": reference, "cuDNN fused": fused}


def output_pixels(height, width):
    return ((height - 1) // 2) * ((width - 1) // 2)


def flops(batch, c_in, c_out, height, width):
    return 2 * batch * output_pixels(height, width) * c_out * c_in * 9


def bytes_moved(batch, c_in, c_out, height, width, dtype=torch.float16):
    image = c_in * height * width + c_out * output_pixels(height, width)
    return (batch * image + c_out * c_in * 9 + c_out) * dtype.itemsize
