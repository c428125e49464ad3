"""Small GPU kernels in PTX, so that timing needs no compiler but the driver's."""

import ctypes
from typing import Any

import torch
from cuda.bindings import driver

from .._tensors.device import checked

_HEADER = ".version 7.0\n.target sm_70\n.address_size 64\n"


def load(source: str, name: str) -> Any:
    module = checked(driver.cuModuleLoadData(f"{_HEADER}{source}\0".encode()))
    return checked(driver.cuModuleGetFunction(module, name.encode()))


def launch(function: Any, *words: int) -> None:
    """One thread on the current stream, with 64-bit arguments."""
    stream = torch.cuda.current_stream().cuda_stream
    parameters = (words, (ctypes.c_uint64,) * len(words)) if words else 0
    checked(driver.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, parameters, 0))
