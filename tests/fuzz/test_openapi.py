from pathlib import Path

import yaml

from rig.agent import dump_config


def test_the_description_has_the_servers_routes():
    providers = dump_config(as_json=True, profile="web")["seams"]["http"]["providers"]
    served = {route for each in providers if each["id"] != "web-app" for route in each["routes"]}
    paths = yaml.safe_load(Path(__file__).with_name("openapi.yaml").read_bytes())["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path] if method != "parameters"} == served
