"""How much of a model's bias is not explained by the features that the business truly needs?

Names load on first use, so that importing the package costs neither torch nor pandas.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from causalexempt.errors import CausalExemptError, CausalExemptWarning

if TYPE_CHECKING:
    pass

_HOMES = {
    "pid": "information.decomposition",
    "unique_information": "information.unique",
    "audit_data": "observational.audit",
}

__all__ = ["CausalExemptError", "CausalExemptWarning"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
