"""What `ship` asks of an executor, what it finds on the way, and what it returns."""

from typing import Final

from pydantic import ConfigDict

from .models import SwapResult
from .requests import Dtype, Layout
from .results import Model, Verdict
from .space import Configuration

ARCHIVE_FILE = "package.zip"
EXTREME_INPUTS: Final = "extreme_inputs"


class Variant(Model):
    """The kernel in one dtype, with the constants that were tuned for some cases."""

    dtype: Dtype
    cases: list[str]
    configuration: Configuration = {}
    is_for_all: bool = True  # or else it takes its cases from the one that is


class Shipping(Model):
    name: str
    out: str | None  # None leaves the package in the run's files alone
    layout: Layout
    accepted: list[str]
    variants: list[Variant]  # each dtype's starts with the one for all


class Interface(Model):
    """The package's function. All its text is Python source."""

    parameters: str
    names: list[str]
    reference: str  # its name in the task's file
    reference_call: str  # its arguments
    reference_text: str | None = None  # in the place of the task's files
    weights: dict[str, str] = {}  # a module's, by dotted path
    is_module: bool = False


class SwappedModule(Model):
    """Modules of a model that are alike, as a package must find them again."""

    name: str
    settings: dict[str, str]
    training: bool
    positional: list[str] = []
    defaults: dict[str, str] = {}  # as source
    held: dict[str, str] = {}


class Binding(Model):
    """How a kernel's entry point is called."""

    call: str  # the source of its arguments
    is_class: bool = False
    attributes: list[str] = []  # of a swap's module, which `call` names


class Calls(Model):
    """Those that one guard admits. All its text but `words` is Python source."""

    arguments: dict[str, str]
    result: str
    sizes: dict[str, tuple[int, int] | tuple[float, float]]  # where they may vary
    words: str


class Cover(Calls):
    """A call that the kernel passed."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    around: Calls | None  # the same at other sizes, as far as those passed
    case: str
    binding: Binding
    elements: int
    outline: str  # equal for calls that differ only in their sizes
    has_gradients: bool
    takes_module: bool
    has_tensor_scalar: bool  # a single number whose value no guard can read
    example: bytes | None = None  # inputs for the package's tests
    modules: list[str] = []  # in a model, among its coverage's


class Coverage(Model):
    interface: Interface | None = None  # None for a model
    modules: dict[str, SwappedModule] = {}  # by a digest of their settings
    covers: list[Cover] = []


class ShipVerdict(Verdict):
    """A verdict on the package, whose times include its guards and its operator."""

    package: str | None = None
    """The folder that was written. Null after a failure, and with no `out`."""
    resource: str | None = None
    """The package as a ZIP archive, for an MCP client to read. Null after a failure."""
    guards: list[str] = []
    """The calls that reach the kernel. Any other goes to the reference."""
    swaps: list[SwapResult] = []
    """For a model, as in `test_model`."""
