"""Build each CUDA or HIP source for the GPUs it needs.

The names in `__all__` are public; every submodule but the backends under `archbuild.hooks` is internal.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from archbuild.api import plan
    from archbuild.errors import ArchbuildError
    from archbuild.model.diagnostic import Diagnostic
    from archbuild.model.plan import Plan, SourcePlan

# PyPI takes no local version, so a requirement that pins this one can never install someone else's package.
__version__ = "0.1.0+source"
__all__ = ["ArchbuildError", "Diagnostic", "Plan", "SourcePlan", "plan"]

_HOMES = {
    "ArchbuildError": "errors",
    "Diagnostic": "model.diagnostic",
    "Plan": "model.plan",
    "SourcePlan": "model.plan",
    "plan": "api",
}


def __getattr__(name: str) -> object:
    # Build tools import this package for every project in the environment, so it loads nothing until asked.
    if name not in _HOMES:
        raise AttributeError(f"module 'archbuild' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"archbuild.{_HOMES[name]}"), name)
