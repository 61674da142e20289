"""Runs torch in a worker process on macOS, where its OpenMP runtime conflicts with LightGBM's."""

import sys
from pkgutil import resolve_name
from typing import Any

USE_WORKER_PROCESS = sys.platform == "darwin"
# loky would take the import of torch, or a large dataset, for a leak and restart the worker.
_WORKER_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}


def _call_function(module: str, function: str, *arguments: Any) -> Any:
    return resolve_name(f"{module}:{function}")(*arguments)


def call_with_torch(module: str, function: str, *arguments: Any) -> Any:
    """Calls `function` of a `module` that imports torch. The result must hold no torch object."""
    if not USE_WORKER_PROCESS:
        return _call_function(module, function, *arguments)
    from loky import get_reusable_executor

    executor = get_reusable_executor(max_workers=1, env=_WORKER_ENVIRONMENT)
    return executor.submit(_call_function, module, function, *arguments).result()
