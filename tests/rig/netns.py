"""A network namespace with only loopback, for running other people's programs."""

import shutil
import subprocess
from contextlib import contextmanager

PROGRAMS = "unshare", "nsenter", "ip"


@contextmanager
def loopback_namespace():
    """Create the namespace, and yield the prefix that runs a command in it."""
    hold = "ip link set lo up && echo && exec sleep infinity"
    with subprocess.Popen(["unshare", "--map-root-user", "--net", "sh", "-c", hold], stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline(), "network namespaces are not allowed here"
            yield [shutil.which("nsenter"), f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
        finally:
            holder.kill()
