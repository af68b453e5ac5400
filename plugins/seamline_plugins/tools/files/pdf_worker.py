"""The program that `pdf.py` starts. It reads a PDF from stdin, and prints lines of JSON: the count, pages, and an end.

Its arguments are the folder that has pypdf, and the seconds after which it ends even if nothing waits for it.
"""

import io
import json
import resource
import signal
import sys
from contextlib import suppress

MAX_MEMORY_BYTES = 2 << 30


def send(kind: str, value: object) -> None:
    print(json.dumps([kind, value]), flush=True)


def send_pages(content: bytes) -> str:
    """Return why the rest of the file cannot be read, or an empty text."""
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(content))
        send("count", len(reader.pages))
        for page in reader.pages:
            send("page", page.extract_text())
    except pypdf.errors.FileNotDecryptedError:
        return "password"
    except pypdf.errors.DependencyError:
        return "it is encrypted, and the package cryptography is not installed"
    except MemoryError:
        return "it takes too much memory"
    except Exception as error:  # A damaged file can raise anything.
        return f"it is damaged or too complex ({error})"
    return ""


if __name__ == "__main__":
    sys.path.append(sys.argv[1])
    signal.alarm(int(float(sys.argv[2])) + 5)
    with suppress(ValueError, OSError):  # macOS does not have this limit.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    send("end", send_pages(sys.stdin.buffer.read()))
