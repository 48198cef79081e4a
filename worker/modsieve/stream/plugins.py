"""Loads the custom functions that settings name."""

import pkgutil
import runpy
from collections.abc import Callable
from typing import Any, cast

from modsieve.errors import SettingsError
from modsieve.stream.settings import PREFIX


def load_function(name: str, setting: str) -> Callable[..., Any]:
    """Import a function by name.

    Args:
        name: `package.module:function` or `path/to/file.py:function`.
        setting: The setting that `name` came from, for the error message.

    Raises:
        SettingsError: If the import fails or the object is not callable.
    """
    module_name, _, attribute_name = name.rpartition(":")
    try:
        if module_name.endswith(".py"):
            function = runpy.run_path(module_name)[attribute_name]
        else:
            function = pkgutil.resolve_name(name)
        if not callable(function):
            raise TypeError("the object is not callable")
    except Exception as error:
        raise SettingsError(
            f"{PREFIX}{setting.upper()}: cannot load {name} ({type(error).__name__}: {error}); "
            "expected module:function or file.py:function"
        ) from None
    return cast(Callable[..., Any], function)
