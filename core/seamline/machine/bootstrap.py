"""The first code that runs in another world. It imports the source code that was sent with it, and writes no file."""

import sys
from importlib import util
from types import ModuleType
from typing import Any


class SourceImporter:
    def __init__(self, modules: "dict[str, str]") -> None:
        self.modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        loader: Any = self
        is_package = any(other.startswith(name + ".") for other in self.modules)
        spec = util.spec_from_loader(name, loader, origin=name, is_package=is_package)
        return spec if name in self.modules else None

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.modules[module.__name__], module.__name__, "exec"), vars(module))

    def get_data(self, origin: str) -> bytes:
        return self.modules[origin].encode()


def start(modules: "dict[str, str]", silence: "float | None") -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit("Python is " + sys.version.split()[0] + " there, which is too old.")
    sys.meta_path.insert(0, SourceImporter(modules))
    from seamline.machine.server import main

    main(silence)
