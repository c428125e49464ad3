"""What agents are told. Some clients cut each of these texts at 2 kB."""

from .manual import TASKS_URI

INSTRUCTIONS = f"""\
Makes PyTorch models faster: finds their hotspots, and builds, checks and times GPU kernels for \
them. A Triton kernel gets its verdict in about a second, so test every edit.

1. profile_model lists a model's hotspots, each with a task. Take the highest ceiling. With no \
model, a task is a name from list_tasks, your own source, or another benchmark's file.
2. get_task gives its calling convention and a starter.
3. Send your kernel to build_and_test. Read status, summary and next_step, edit, and send again. \
profile says why it is slow, tune searches its constants, and history has the best so far.
4. test_model swaps the kernels in, and checks and times the whole model. ship writes the package.

A kernel is one Python file, as text or a path. It defines kernel_function with the reference's \
arguments, or class ModelNew for a KernelBench problem, and returns its outputs. It may use \
Triton, PyTorch, CuPy or load_inline, or be CUDA or C++ alone. Take the device from the inputs, \
and leave them unchanged.

Your own task is one Python file:
import torch
CASES = [{{"rows": 4096, "cols": 4096}}]
def make_inputs(rows, cols): return (torch.randn(rows, cols),)
def reference(x): return torch.softmax(x, dim=-1)
INPLACE = ["x"] lets a kernel change x. For the whole format, read the resource \
{TASKS_URI}, or give that to get_task.

Checks go beyond the task's inputs: other signs, scales and weights, zeros, ties, overflow, \
stray writes, and NaN in torch.empty. backward=true checks and times gradients too. There is \
no network.

speedup is baseline time over kernel time, on the device. It is a real gain only if speedup_low \
is above 1. speedup_with_host includes launch overhead. A wrong, crashing or hanging kernel is \
an ordinary result and harms nothing. If status is "running", call get_run with the run_id. \
Without a GPU (see environment), Triton kernels are checked but not timed.
"""

PROFILE_MODEL = """\
Find where a model spends its time; start here. hotspots has its module classes, largest first, \
each with its share, its ceiling (the model's speedup with it at the roofline) and a task for \
the other tools. It says if the host is the bottleneck."""

TEST_MODEL = """\
Swap kernels into a model, check each on its real activations and then the outputs, and time the \
whole. swaps has each one's hits and saved_us."""

SHIP = """\
Write a pip package that calls the kernel where it was right and no slower, and the reference \
elsewhere. It is tried under torch.compile and CUDA graphs first; on any failure nothing is \
written. With model and swaps, it has apply(model)."""

BUILD_AND_TEST = """\
Build a kernel, check it against the task's reference on random inputs, and time it against the \
baseline. Call this after every edit.

status is passed; incorrect, build_error, runtime_error, timeout or rejected (fix the kernel: \
summary says where, diagnostics gives the line, next_step the likely cause); bad_task (fix the \
task); unavailable (this machine cannot judge it); or running (call get_run with run_id). A pass \
has speedup with a 95% interval, speedup_low to speedup_high, times in cases, and \
custom_kernel_share: the part of its time that is not PyTorch's or a library's. Read warnings.

baseline="library" is the fastest library that the task names, which is what people would deploy. \
For a KernelFoundry package, kernel replaces its EVOLVE block, and its own tests decide. For a \
kernel in a repository, baseline="git:HEAD" times it against its last commit."""

BENCHMARK = """\
Check a kernel, then measure it in depth against several baselines in one interleaved run. \
measurements has times, launches, \
peak memory, rates and roofline_share; near 1, little is left to gain. limits lists inputs outside \
the task on which it fails, such as other strides or sizes."""

COMPARE = """\
Check up to 16 kernels for one task and time the right ones in one interleaved run. Returns \
ranking, fastest first, with each one's speedup over the baseline, and the winners of each of \
cases. Equal ranks are within the noise."""

PROFILE = """\
Check a kernel, then say why it is slow. findings has likely causes, each with a \
remedy. timeline has each GPU kernel's time, grid, resources and occupancy, and the gaps \
between launches.

tool="ncu" (about 30 s) adds Nsight Compute's counters, which find uncoalesced access, bank \
conflicts and stalls. tool="sanitizer" gives the line of an out-of-bounds access or a \
shared-memory race: use it on a crash, or on errors that come and go. It \
takes the slowest of cases, which for a package name its benchmarks."""

TUNE = """\
Search for the fastest right values of a kernel's constants, such as block sizes. \
Make each a top-level constant (BLOCK = 128, #define BLOCK 128, or constexpr int BLOCK = \
128;) and list its values in space. The winner is checked and then timed afresh. source has the \
lines to paste, and run:ID is the tuned kernel. One winner serves all the cases; tune each \
alone if they need different ones, and ship keeps each."""

HISTORY = """\
List stored runs, newest first. best has the fastest right \
kernel for each set of cases and device: use it as 'run:ID' for a kernel or baseline, or read it \
with get_run and file="kernel". Call it before starting a task."""

LIST_TASKS = """\
List the catalogue's tasks with their sizes. The other tools also take a task's path or source."""

GET_TASK = f"""\
Read a task's source, cases and calling convention, and a starter kernel to edit. To write your \
own task, first pass {TASKS_URI}: source then has the format, with INPLACE and the other \
declarations."""

ENVIRONMENT = """\
Describe the GPU, torch, Triton and the compilers, with a fix for anything missing."""

GET_RUN = """\
Wait for a run that answered "running", or read a finished one again. result is what the original \
tool returns. log has the kernel's prints, compiler output and full tracebacks; pass \
next_log_offset as log_offset to read on."""

CANCEL_RUN = "Stop a run that is still going, and free the GPU."

OPTIMISE = """\
Make the kernel for the task {task} as fast as you can, with the kernelbench tools.

1. Read environment and get_task, and history for earlier work. Start from {start}.
2. Send it to build_and_test. Note its time, what it is bound by, and its roofline_share.
3. profile it. Change the one thing that the first finding names, and say what you expect to gain. \
If the trace shows nothing, use tool="ncu".
4. Send every edit to build_and_test. Keep it only if against_best says that it beats the best so \
far; otherwise go back to that run. On a failure, follow next_step. For a crash or an error that \
comes and goes, profile with tool="sanitizer".
5. Once the structure is good, make its block sizes, warps and stages constants, and tune them.
6. Stop when a verdict says that little headroom is left, or when three ideas in a row gain nothing.
7. Run benchmark on the best against the baselines reference and library. Report its run:ID, its \
source, the speedup with its interval, and any limits and warnings.

Leave the task, the tolerance and the sizes as they are. Report only what the tools measured."""
