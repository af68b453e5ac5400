"""Wheels, source folders and environments for real runs of pip, uv and pipx, with no package index."""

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
