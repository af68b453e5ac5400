"""The `seamline` command starts here, outside the package, so that it can act before anything is imported."""

import gc
import sys


def main() -> int:
    gc.set_threshold(100_000)  # At the usual 700, a tenth of the start-up goes on looking for garbage among modules.
    # Where rich and click are installed, httpx imports its own command line, which takes longer than the rest of it.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    from seamline.cli.main import main

    try:
        return main()
    finally:
        gc.freeze()  # Nor is there any point in looking on the way out.
