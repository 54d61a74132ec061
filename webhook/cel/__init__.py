"""The Kubernetes dialect of CEL: device selectors and policy conditions."""

from webhook.cel.device import DeviceValue, device_value
from webhook.cel.errors import CelError, CompileError, EvalError, Unsupported
from webhook.cel.expressions import Condition, Selector, compile_condition, compile_selector, warm_up

__all__ = [
    "CelError",
    "CompileError",
    "Condition",
    "DeviceValue",
    "EvalError",
    "Selector",
    "Unsupported",
    "compile_condition",
    "compile_selector",
    "device_value",
    "warm_up",
]
