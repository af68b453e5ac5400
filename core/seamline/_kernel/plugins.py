"""Imports and checks the plugins that a profile names."""

import inspect
import re
import sys
import traceback
import types
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

import pluggy
import pydantic
from pydantic_core import CoreSchema, core_schema

from seamline._kernel import packages
from seamline._kernel.profile.sources import known_profiles
from seamline._util.errors import SeamlineError, explain, suggest_by_word
from seamline._util.version import API_VERSION

hookimpl = pluggy.HookimplMarker("seamline")
_TOO_NEW = f"it needs plugin API {{}}, and this Seamline has {API_VERSION}. Upgrade Seamline."


class PluginConfig(pydantic.BaseModel):
    """The pydantic base class for a plugin's `Config`, and for models nested in it. Unknown keys are refused."""

    model_config = pydantic.ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    # Maps old keys to new keys. A profile that uses an old key still works, with a warning.
    renamed_keys: ClassVar[Mapping[str, str]] = {}


class OnDemand:
    """In `Annotated[SomeConfig, OnDemand]`, builds the validator once, and only if a profile has such a value.

    Otherwise pydantic rebuilds the validator inside every model that holds `SomeConfig`, at each start.
    """

    @staticmethod
    def __get_pydantic_core_schema__(source: type[pydantic.BaseModel], _: object) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(source.model_validate)

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: pydantic.GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema["function"]["function"].__self__.__pydantic_core_schema__)


class _Hooks:
    @pluggy.HookspecMarker("seamline")
    def apply(self, ctx: Any, config: Any) -> None:
        """Register the plugin's adapters and middleware. Use no network, start no process, and write nothing."""

    def __dir__(self) -> list[str]:
        """List only the hook, because pluggy would otherwise inspect every name of `object` for every plugin."""
        return ["apply"]


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """Skip unmarked names, because pluggy's own inspection of each name in a module is slow."""
        is_marked = hasattr(getattr(plugin, name, None), "seamline_impl")
        return super().parse_hookimpl_opts(plugin, name) if is_marked else None


class Plugin:
    """A checked plugin: a module, or any object with the same attributes."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.api_version: int = getattr(module, "api_version", API_VERSION)
        self.inject: list[str] = getattr(module, "inject", [])
        self.provides: dict[str, Any] = getattr(module, "provides", {})
        self.config: type[pydantic.BaseModel] = getattr(module, "Config", PluginConfig)

        # The version comes first, because a later API may allow what is refused below.
        if type(version := self.api_version) is not int or version < 1:
            raise _bad_plugin(f"its api_version must be a whole number, such as {API_VERSION}, and not {version!r}.")
        if version > API_VERSION:
            raise _bad_plugin(_TOO_NEW.format(version))

        # One manager for each plugin, since a row must call its own plugin and no other.
        manager = _Manager("seamline")
        manager.add_hookspecs(_Hooks())  # type: ignore[arg-type]
        try:
            manager.register(module)
            manager.check_pending()
        except pluggy.PluginValidationError as error:
            raise _bad_plugin('its hook must be "def apply(ctx, config)", with exactly those names.') from error
        self.apply = manager.hook.apply

        if inspect.isfunction(module):
            raise _bad_plugin('it is a function. An entry point names the module, with no ":apply".')
        hooks = [hook.function for hook in self.apply.get_hookimpls()]
        if not hooks and (hasattr(module, "apply") or not self.provides):
            raise _bad_plugin('it has no hook. Write "def apply(ctx, config)", with "@hookimpl" above it.')
        if any(map(inspect.iscoroutinefunction, hooks)):
            raise _bad_plugin("its apply is async, but must only register. Give async work to ctx.lifespan.")
        if not isinstance(self.inject, list | tuple) or not all(isinstance(key, str) for key in self.inject):
            raise _bad_plugin('its inject must be a list of keys, such as ["llm"].')
        if not isinstance(self.provides, dict) or not all(map(callable, self.provides.values())):
            raise _bad_plugin('its provides must map keys to classes, such as {"notes": Notes}.')
        if not (isinstance(self.config, type) and issubclass(self.config, pydantic.BaseModel)):
            raise _bad_plugin("its Config must be a subclass of PluginConfig.")

    @property
    def keys(self) -> list[str]:
        """The keys that the plugin's `ctx` has."""
        return list(dict.fromkeys([*self.inject, *self.provides]))


class Loader:
    """Loads plugins by entry point name or by file path, each once."""

    def __init__(self) -> None:
        self.loaded: dict[str, Plugin] = {}
        self.before_import: Callable[[str, object], None] = lambda name, module: None  # Raises to refuse a plugin.
        self.copies: dict[str, Path] = {}  # The file to run in place of a plugin's file, if any.

    @cached_property
    def installed(self) -> dict[str, list[metadata.EntryPoint]]:
        return packages.installed(packages.PLUGINS)

    def load(self, name: str, module: object = None) -> Plugin:
        """Return the plugin called `name`. If `module` is given, that module is the plugin."""
        if name not in self.loaded:
            entry = None if module or name.startswith("/") else self._entry_point(name)
            self.before_import(name, module)
            try:
                plugin = (
                    _import_plugin(entry) if entry else Plugin(module or _run_file(self.copies.get(name, Path(name))))
                )
                self.loaded[name] = plugin
            except (Exception, SystemExit) as error:
                package = f" of the package {entry.dist.name}" if entry and entry.dist else ""
                raise _bad_plugin(f'the plugin "{name}"{package} failed to load: {_cause(error)}') from error
        return self.loaded[name]

    def is_shipped(self, name: str) -> bool:
        return list(map(packages.is_shipped, self.installed.get(name, []))) == [True]

    def _entry_point(self, name: str) -> metadata.EntryPoint:
        if name not in self.installed:
            install = f"Otherwise install its package beside Seamline, or name a file: ./{name}.py."
            meant = [other for other, entries in self.installed.items() if entries[0].module == name]
            advice = f'Use its name: "{meant[0]}".' if meant else f"{suggest_by_word(name, self.installed)} {install}"
            if name in known_profiles():
                advice = f'That is a profile. Remove this row, and add "{name}" to extends.'
            raise _bad_plugin(f'no plugin named "{name}" is installed. {advice}')
        return packages.only(self.installed[name], "plugin")


def line_note(name: str | None, error: BaseException) -> str:
    """Return a note with the line of the plugin file `name` at which `error` arose, or an empty string."""
    frames = traceback.walk_tb((error.__cause__ or error).__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == name]
    return f" (line {lines[-1]} of the plugin)" if lines else ""


@cache
def _import_plugin(entry: metadata.EntryPoint) -> Plugin:
    return Plugin(entry.load())


def _cause(error: BaseException) -> str:
    """Explain a failed import. If the plugin's source states a later `api_version`, that is the likely cause."""
    for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__):
        with suppress(OSError):
            source = Path(frame.f_code.co_filename).read_bytes()
            if (stated := re.search(rb"(?m)^api_version *= *(\d{1,9})", source)) and int(stated[1]) > API_VERSION:
                return _TOO_NEW.format(int(stated[1]))
    return error.message if isinstance(error, SeamlineError) else explain(error)


def _run_file(file: Path) -> types.ModuleType:
    # Not importlib's loader, which would write a __pycache__ beside the file: a dump has no side effects.
    try:
        source = file.read_bytes()
    except OSError as error:
        raise _bad_plugin(f"{error.strerror}. The path is relative to the profile that names it.") from None
    module = types.ModuleType(f"seamline_file_{zlib.crc32(bytes(file)):08x}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    except ImportError as error:
        advice = "Install what it needs. A plugin file cannot import the files beside it, so make them a package."
        raise _bad_plugin(f"{explain(error)}. {advice}") from error
    return module


def _bad_plugin(message: str) -> SeamlineError:
    return SeamlineError("BAD_PLUGIN", message)
