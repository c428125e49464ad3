"""What only a machine with a GPU would otherwise show of the zygote."""

# torch marks a process that has so much as counted devices, and then refuses CUDA in its forks.
PRELOAD = """
import traceback, torch
from kernelbench_core._device import discovery

def touched(*_):
    traceback.print_stack()
    raise SystemExit("It touched CUDA.")

torch._C._cuda_getDeviceCount = torch._C._cuda_init = torch.cuda.is_available = touched
discovery.has_nvidia_driver = lambda: True
from kernelbench_core._worker import zygote
zygote.roles.preload()
"""


def test_nothing_that_it_preloads_touches_cuda(python):
    ending = python("-c", PRELOAD)
    assert ending.returncode == 0, ending.stderr
