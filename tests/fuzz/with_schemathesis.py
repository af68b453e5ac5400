"""Only `make fuzz` collects this, since it needs the dependency group `fuzz`."""

from pathlib import Path

from fuzz.mutations import TIMES
from rig.box import PYTHON

KNOWN_ID = """
[dictionaries.ids]
values = ["ID"]
[parameters]
"path.id" = { dictionary = "ids", probability = 0.8 }
"""


def test_the_server_keeps_to_the_description(box, served):
    box.write("schemathesis.toml", KNOWN_ID.replace("ID", served.new("Hi").removeprefix("sessions/")))
    ran = box.run(
        *("run", Path(__file__).with_name("openapi.yaml"), "--url", served.url, "--max-time", str(TIMES)),
        *("--header", f"Authorization: Bearer {served.token}", "--suppress-health-check", "all"),
        *("--exclude-path-regex", "/events$"),  # It would wait for the end of the stream.
        *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),  # No schema says which models exist.
        program=PYTHON.with_name("schemathesis"),
        status=None,
        timeout=None,
    )
    print(ran.stdout, ran.stderr)
    assert ran.returncode == 0
