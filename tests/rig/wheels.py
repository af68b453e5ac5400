"""Wheels, source folders and environments for real runs of pip, uv and pipx, with no package index."""

import hashlib
import json
import shutil
import zipfile
from importlib import metadata

from rig.box import CHECKOUT, GREETER, PYTHON
from seamline._kernel.package_specs import dependencies

UV = CHECKOUT / ".tools/bin/uv"
PIPX = PYTHON.with_name("pipx")
VERSION = metadata.version("seamline")

# A build backend that needs no download. Its wheel is ready in the folder.
BACKEND = """
import glob, os, shutil

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    return os.path.basename(shutil.copy(*glob.glob("*.whl"), wheel_directory))

build_editable = build_wheel
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def write_wheel(folder, name, version, files, headers=(), entry_points=""):
    stem = f"{name.replace('-', '_')}-{version}"
    info = {
        "METADATA": "\n".join(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers, ""]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": entry_points,
    }
    files = files | {f"{stem}.dist-info/{file}": text for file, text in info.items()}
    record = f"{stem}.dist-info/RECORD"
    files[record] = "".join(f"{file},,\n" for file in [*files, record])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
    return path


def plugin_wheel(folder, name, version="1.0", needs=(), plugin=None, profile=""):
    """A package with a model that answers with the package's name and version, a profile for it, and a script."""
    module, plugin = name.replace("-", "_"), plugin or name
    row = f"{{name: {plugin}}}, {{id: agent-loop, config: {{model: greeter/m}}}}"
    files = {f"{module}/__init__.py": GREETER.replace("Hello", f"{name} {version}")}
    files[f"{module}/{name}.yaml"] = f"{profile}\nplugins: [{row}]"
    entries = f"[seamline.plugins]\n{plugin} = {module}\n[seamline.profiles]\n{name} = {module}\n"
    entries += f"[console_scripts]\n{name} = {module}:Config\n"
    headers = ["Provides-Extra: more", *(f"Requires-Dist: {each}" for each in ("seamline>=0.1", *needs))]
    return write_wheel(folder, name, version, files, headers, entries)


def seamline_wheel(folder, version):
    """This checkout as a wheel of any version. Its extra "trial" needs the package trial-library."""
    files = {
        f"{prefix}{file.relative_to(CHECKOUT / top)}": file.read_bytes()
        for top, prefix in (("core", ""), ("plugins", ""), ("profiles", "seamline/profiles/"))
        for file in (CHECKOUT / top).rglob("*")
        if file.is_file() and file.suffix != ".pyc"
    }
    installed = metadata.distribution("seamline")
    headers = [f"Requires-Dist: {spec}" for spec in dependencies(installed)]
    headers += ["Provides-Extra: trial", "Requires-Dist: trial-library<2; extra == 'trial'"]
    return write_wheel(folder, "seamline", version, files, headers, installed.read_text("entry_points.txt"))


def repack_dependencies(folder):
    """Make wheels of pip and of Seamline's dependencies from the copies that the tests run on."""
    names = ["pip", *(spec.name for spec in dependencies(metadata.distribution("seamline")))]
    for name in names:
        package = metadata.distribution(name)
        needs = list(dependencies(package))
        names += {spec.name for spec in needs} - {*names}
        own = (file for file in package.files if file.suffix != ".pyc" and not file.parts[0].endswith(("..", "-info")))
        files = {str(file): file.read_binary() for file in own}
        write_wheel(folder, name, package.version, files, [f"Requires-Dist: {spec}" for spec in needs])


def as_source_folder(wheel):
    """Make the folder of a wheel a project that builds that wheel."""
    (wheel.parent / "backend.py").write_text(BACKEND)
    (wheel.parent / "pyproject.toml").write_text(PYPROJECT)
    return wheel.parent


def commit(box, folder):
    """Commit all of a folder, and return its git URL with the commit."""
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Change"], ["rev-parse", "HEAD"]):
        printed = box.run("-C", folder, *command, program=shutil.which("git")).stdout
    return f"git+{folder.as_uri()}@{printed.strip()}"


class Installation:
    """Seamline in an environment of its own. Wheels in `index` can be installed by name."""

    def __init__(self, box, shared, kind):
        self.box, self.index = box, box.root / "index"
        self.index.mkdir()
        (programs := box.root / "programs").mkdir()
        if kind != "pip":
            (programs / "uv").symlink_to(UV)
        links = [str(shared / "dependencies"), str(self.index)]
        uv_config = f"no-index = true\nfind-links = {json.dumps(links)}\ncache-dir = '{shared}/cache'"
        box.write("../home/.config/uv/uv.toml", uv_config)
        box.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": " ".join(links), "PIP_COMPILE": "0"}
        box.env |= {"PATH": f"{programs}:{box.env['PATH']}", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        # Seamline comes from a folder, as from a clone, so that a new wheel in the folder is an upgrade.
        (clone := box.root / "clone").mkdir()
        shutil.copy(*shared.glob("*.whl"), clone)
        self.clone = as_source_folder(*clone.glob("*.whl"))
        if kind == "uv tool":
            box.run("tool", "install", "--python", PYTHON, clone, program=UV)
            self.prefix = box.home / ".local/share/uv/tools/seamline"
        elif kind == "pipx":
            box.env["PIPX_HOME"] = str(box.root / "pipx")
            box.run("install", "--python", PYTHON, clone, program=PIPX)
            self.prefix = box.root / "pipx/venvs/seamline"
        else:
            self.prefix = box.root / "venv"
            box.run("venv", "--python", PYTHON, self.prefix, program=UV)
            pip = ["pip"] if kind == "pip" else []
            box.run("pip", "install", "--python", self.prefix, clone, *pip, program=UV)

    def run(self, *args, status=0):
        return self.box.run(*args, program=self.prefix / "bin/seamline", status=status)

    def install(self, *args, status=0):
        return self.run("plugins", "install", *args, status=status)

    def files(self):
        paths = (path for path in self.prefix.rglob("*") if path.is_file() and path.suffix != ".pyc")
        return {path: hashlib.sha1(path.read_bytes()).digest() for path in paths}

    def packages(self):
        """Return NAME-VERSION for each package, except Seamline's dependencies."""
        names = (path.stem for path in self.prefix.glob("lib/*/site-packages/*.dist-info"))
        return {name for name in names if name.startswith(("acme", "seamline", "trial"))}
