"""The entry point of `seamline`. It is outside the package, so that it can act before the package is imported."""

import gc
import sys


def main() -> int:
    gc.set_threshold(100_000)  # At the default of 700, garbage collection takes a tenth of the start-up.
    # If rich and click are installed, httpx imports its own command line, which takes longer than the rest of httpx.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    from seamline.cli.main import main

    try:
        return main()
    finally:
        gc.freeze()  # Skips the collection at exit.
