"""`calls.json`: the calls that were recorded, apart from their tensors' values."""

from typing import Any, Literal

from pydantic import ConfigDict, Field

from ...._contracts.job import PassUsage
from ...._contracts.requests import MAX_CASES
from ...._contracts.results import Model

TASK_FILE, CALLS_FILE, TENSORS_FILE = "task.py", "calls.json", "tensors.safetensors"
PROJECT_FOLDER = "project"


class _Stored(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Replay(_Stored):
    """How to make a call again, from its inputs and then its weights in one flat list."""

    target: bytes  # a pickled function, or a module with meta tensors for its weights
    inputs: list[str]
    positional: int  # how many of the inputs were passed by position
    declared_order: list[str]  # of the inputs
    weights: list[str]
    absent_weights: list[str] = []
    is_module: bool = False
    attributes: list[str] = []
    literals: bytes  # two pickled dicts: the defaults of its parameters, and its plain attributes
    places: dict[str, str]  # each weight's name, by every dotted path that holds it
    # A cache that it extends, or a buffer that it replaces. Their tensors count as outputs.
    updated_objects: list[str] = []
    overwritten: list[str] = []  # inputs that it returns its result in, as a kernel need not
    autocast: str | None = None

    @property
    def arguments(self) -> list[str]:
        return [*self.inputs, *self.weights]


class Block(_Stored):
    """One storage. Without a `key` in the tensors' file, values like its own are drawn."""

    dtype: str
    shape: list[int]
    key: str | None = None
    mean: float = 0
    std: float = 0
    low: float = 0
    high: float = 0


class Call(_Stored):
    replay: Replay
    skeletons: list[bytes]
    views: list[tuple[int, int, list[int], list[int], int]]
    blocks: list[Block] = []
    in_place: list[str] = []
    structural: list[str] = []  # masks, positions and tables, which the data have no part in
    varies_weights: bool = False  # in timing too, as nothing else would change its answer
    differentiable: list[str] = []  # empty where there is no backward pass
    globals: bytes = b""  # pickled: the plain ones of the project's modules, by module
    result_rms: float | None = None  # where the same inputs must give it again
    sizes: str = ""  # the case of the model's file that made it


class Recording(_Stored):
    version: Literal[1] = 1
    python: str  # code that is pickled by value runs only on the same minor version
    cases: dict[str, Call] = Field(min_length=1, max_length=MAX_CASES)
    project: list[str] = []  # its files, under `PROJECT_FOLDER`
    model_file: str | None = None  # among those, one to run before any pickle is loaded
    model_data: dict[str, str] = {}  # the tensor files that it names, left where they are
    signature: str
    starter: str
    usage: list[PassUsage] = []


def is_literal(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return type(value) in (tuple, list) and all(map(is_literal, value))
    return value is None or type(value) in (bool, int, float, str)
