"""Kernel languages. To add one, subclass `Language` in a new module and list it here."""

from concurrent.futures import Executor
from pathlib import Path

from ..._contracts.job import Failure, Recipe, Source
from ..._tasks.checkers import checker_of
from ..._tasks.sources.importing import Checkout
from .. import missing_features
from ..base import BuildContext, Built, Language, Unavailable
from . import python
from .extension import TorchExtension
from .flashinfer import FlashInfer
from .nvrtc import Nvrtc
from .triton import Triton, has_triton
from .tvm_ffi import TvmFfi

# A CPU build of torch brings no Triton.
_LANGUAGES: tuple[Language, ...] = (
    *[Triton()] * has_triton(),
    TorchExtension(),
    TvmFfi(),
    Nvrtc(),
    FlashInfer(),
)

PREREQUISITES = [recipe for language in _LANGUAGES for recipe in language.PREREQUISITES]


def wants_prebuild(source: Source) -> bool:
    texts = source.files.values()
    return source.is_native or any(
        each.wants_prebuild(text) for each in _LANGUAGES for text in texts
    )


def can_compile_ahead(source: Source) -> bool:
    texts = source.files.values()
    return checker_of(source).calls_kernel and any(
        each.can_compile_ahead(text) for each in _LANGUAGES for text in texts
    )


def toolchain_for(recipe: Recipe) -> object:
    return [each.toolchain_for(recipe) for each in _LANGUAGES if recipe.language == each.NAME]


def build(context: BuildContext, recipe: Recipe, folder: Path) -> Built:
    language = next(each for each in _LANGUAGES if recipe.language == each.NAME)
    return language.build(context, recipe, folder)


def expect(context: BuildContext, source: Source) -> None:
    for language in _LANGUAGES:
        language.expect(context, "\n".join(source.files.values()))


def preload(background: Executor) -> None:
    for language in _LANGUAGES:
        language.preload(background)


def install(context: BuildContext) -> None:
    for language in _LANGUAGES:
        language.install(context)


def warm_up() -> None:
    for language in _LANGUAGES:
        language.warm_up()


def explain(
    error: BaseException, checkout: Checkout, *, loading: bool, has_gpu: bool, arch: str
) -> Failure:
    """What an exception out of a task's or a kernel's code means."""
    if isinstance(error, Unavailable):
        return error.failure
    claimed = next(filter(None, (each.explain(error, checkout) for each in _LANGUAGES)), None)
    failure = claimed or python.explain(
        error, checkout, loading=loading, has_gpu=has_gpu, arch=arch
    )
    return missing_features.explain(error, failure, checkout, arch)
