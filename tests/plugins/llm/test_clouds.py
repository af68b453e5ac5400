"""Vertex and Bedrock. Every credential here is made up, and every server is the scripted one."""

import hashlib
import hmac
import json
import re
import sys
from urllib.parse import parse_qs, quote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from rig.agent import failure, llm_of, problems, run, use
from rig.protocols import Use, bedrock, frame, frames, reply
from rig.server import fails, json_reply, says
from rig.vendors import VENDORS
from seamline.testing import calls

vertex, converse = VENDORS["vertex-claude"].keywords, VENDORS["bedrock"].keywords
AWS_KEYS = {
    "AWS_ACCESS_KEY_ID": "AKIDEXAMPLE",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_SESSION_TOKEN": "made-up-session",
}


@pytest.fixture(autouse=True)
def no_metadata_server(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")


@pytest.fixture
def service_account(box, model, monkeypatch):
    """Gives the public half of its key."""
    key = rsa.generate_private_key(65537, 2048)
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "agent@example.com", "private_key": private.decode()}
    account |= {"project_id": "from-file", "token_uri": f"{model.url}/token"}
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(box.write("../account.json", json.dumps(account))))
    return key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


@pytest.mark.parametrize(("overlay", "module"), [("vertex", "google.auth"), ("bedrock", "botocore")])
def test_an_overlay_needs_no_credential_and_names_its_extra(overlay, module, monkeypatch):
    llm = llm_of(patch=overlay)
    assert llm.models(overlay) and "set " in llm.obstacle(overlay)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"seamline[{overlay}]" in problems(patch=overlay)


@pytest.mark.parametrize(
    ("location", "host"),
    [("global", "aiplatform"), ("europe-west4", "europe-west4-aiplatform"), ("eu", "aiplatform.eu.rep")],
)
def test_vertexs_host_follows_its_location(location, host):
    llm = llm_of(patch="vertex", set=f"vertex.routes.vertex={{project: p, location: {location}}}")
    assert llm.adapter("vertex").base_url("vertex") == f"https://{host}.googleapis.com/v1"


async def test_a_service_account_becomes_a_token_that_is_kept_until_it_is_refused(model, service_account):
    grants = []

    def grant(content):
        grants.append(jwt.decode(parse_qs(content)[b"assertion"][0], service_account))
        return json_reply({"access_token": f"token{len(grants)}", "expires_in": 3600})

    model.pages["/v1/token"] = grant
    model.script(reply("anthropic", Use("a", "glob", "{}")), fails(401, "Expired."), reply("anthropic", "done"))
    assert (await run(**vertex(model, api_key=None, project=None))).text == "done"
    assert [headers["authorization"] for headers in model.headers] == [
        "Bearer token1",
        "Bearer token1",
        "Bearer token2",
    ]
    assert grants[0]["scope"].endswith("/cloud-platform")
    assert (
        model.received[-1][0]
        == "/v1/projects/from-file/locations/global/publishers/anthropic/models/claude-x@1:streamRawPredict"
    )
    assert "model" not in model.requests[0] and model.requests[0]["anthropic_version"] == "vertex-2023-10-16"


async def test_google_credentials_that_are_missing_refused_or_unreadable_say_so(
    box, model, service_account, monkeypatch
):
    model.pages["/v1/token"] = json_reply({"error": "invalid_grant", "error_description": "Key revoked."}, 400)
    assert re.match("AUTH.*Key revoked", str(await failure(**vertex(model, api_key=None))))
    box.write("../account.json", "{nope")
    assert re.match("AUTH.*GOOGLE_APPLICATION_CREDENTIALS", str(await failure(**vertex(model, api_key=None))))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    assert "gcloud auth application-default login" in (await failure(**vertex(model, api_key=None))).message
    assert "GOOGLE_CLOUD_PROJECT" in (await failure(**vertex(model, project=None))).message


def signature(path, headers, content, secret):
    """SigV4 from its specification, over what the server received."""
    scope, names = re.search(r"Credential=\w+/(\S+), SignedHeaders=(\S+),", headers["authorization"]).groups()
    listed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(path), "", listed, names, hashlib.sha256(content).hexdigest()])
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()])
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


async def test_the_very_request_that_is_sent_is_signed(model, monkeypatch):
    for name, value in AWS_KEYS.items():
        monkeypatch.setenv(name, value)
    model.script(reply("bedrock", "done"), fails(403, f"Bad signature over {AWS_KEYS['AWS_SESSION_TOKEN']}"))
    keywords = converse(model, api_key=None) | {"model": "lab/arn:aws:bedrock:us-east-1:1:profile/é x"}
    await run("é", **keywords)
    [(path, headers, content)] = model.received
    assert path == "/v1/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprofile%2F%C3%A9%20x/converse-stream"
    assert "/us-east-1/bedrock/aws4_request" in headers["authorization"]
    assert headers["authorization"].endswith(signature(path, headers, content, "made-up"))
    assert "over <masked>" in str(await failure(**keywords))


async def test_an_aws_profile_gives_keys_and_region_and_a_bedrock_key_comes_first(box, model):
    box.write("../home/.aws/config", "[profile work]\nregion = eu-west-3\n")
    box.write("../home/.aws/credentials", "[work]\naws_access_key_id = AKIDWORK\naws_secret_access_key = made-up\n")
    model.script(reply("bedrock", "done"))
    await run(**converse(model, api_key=None, region=None, profile="work"))
    await run(**converse(model, profile="work"))
    assert re.search("AKIDWORK/.*/eu-west-3/", model.headers[0]["authorization"])
    assert model.headers[1]["authorization"] == "Bearer k"
    llm = llm_of(patch="bedrock", set="bedrock.routes.bedrock.profile=work")
    assert llm.describe("bedrock").credentials.sources() == ['the AWS profile "work"']
    assert llm.adapter("bedrock").base_url("bedrock") == "https://bedrock-runtime.eu-west-3.amazonaws.com"
    assert "could not be found" in (await failure(**converse(model, api_key=None, profile="typo"))).message


async def test_the_metadata_server_is_asked_only_if_the_route_says_so(model, monkeypatch):
    asked = []
    monkeypatch.setattr("botocore.credentials.InstanceMetadataProvider.load", lambda self: asked.append(True))
    for metadata in (False, True):
        assert "set up AWS credentials" in (await failure(**converse(model, api_key=None, metadata=metadata))).message
        assert bool(asked) == metadata


@pytest.mark.needs("bash")
async def test_commands_do_not_see_cloud_credentials(monkeypatch):
    for name, value in (AWS_KEYS | {"GOOGLE_APPLICATION_CREDENTIALS": "made-up.json"}).items():
        monkeypatch.setenv(name, value)
    shown = (await use(calls("bash", command="env"), patch=["bedrock", "vertex"], approve="all")).text
    assert "PATH=" in shown and "made-up" not in shown


def exception_frames(kind, message):
    return frames(
        list(bedrock(["So"]))[:2], frame({":message-type": "exception", ":exception-type": kind}, {"message": message})
    )


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (exception_frames("throttlingException", "Too many tokens, please wait."), "RATE_LIMIT"),
        (exception_frames("validationException", "Input is too long for requested model."), "CONTEXT_OVERFLOW"),
        (exception_frames("modelStreamErrorException", "Unexpected."), "SERVER"),
        (json_reply({"message": "The provided model identifier is invalid."}, 400), "MODEL_NOT_FOUND"),
        (frames(bedrock(["No"], "guardrail_intervened")), "CONTENT_FILTER"),
        (frames(bedrock(["So"], "max_tokens")), "MAX_TOKENS"),
        (frames([], frame({}, {})[:-1] + b"x"), "PROTOCOL"),
        (says("not frames"), "PROTOCOL"),
    ],
)
async def test_each_failure_of_bedrock_has_its_code(model, answer, code):
    model.script(answer)
    assert (await failure(**converse(model))).code == code


async def test_a_history_with_calls_has_a_tool_even_when_none_is_on_offer(model):
    model.script(reply("bedrock", Use("a", "glob", "{}")), reply("bedrock", "done"))
    id = (await run(**converse(model))).session_id
    await run(resume=id, **converse(model), set=["tool-fs.disabled=true", "tool-bash.disabled=true"])
    assert [tool["toolSpec"]["name"] for tool in model.requests[-1]["toolConfig"]["tools"]] == ["no_tool"]


@pytest.mark.parametrize(
    ("id", "fields"),
    [
        ("us.amazon.nova-2", {"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "low"}}),
        ("openai.gpt-oss-20b", {"reasoning_effort": "low"}),
        ("global.openai.gpt-6", {"reasoning": {"effort": "low"}}),
    ],
)
async def test_each_family_on_bedrock_has_its_own_thinking(model, id, fields):
    model.script(reply("bedrock", "done"))
    await run(**converse(model) | {"model": f"lab/{id}"}, thinking="low")
    assert model.requests[0]["additionalModelRequestFields"] == fields
    assert ("cachePoint" in str(model.requests[0])) == ("nova" in id)


async def test_the_clouds_list_their_models(model):
    model.pages = {
        "/v1/foundation-models?byInferenceType=ON_DEMAND&byOutputModality=TEXT": json_reply(
            {"modelSummaries": [{"modelId": "a"}]}
        ),
        "/v1/inference-profiles": json_reply({"inferenceProfileSummaries": [{"inferenceProfileId": "us.b"}]}),
        "/v1beta1/publishers/google/models": json_reply(
            {"publisherModels": [{"name": "p/gemini-c"}, {"name": "p/imagen"}]}
        ),
        "/v1beta1/publishers/anthropic/models": json_reply({"publisherModels": [{"name": "p/claude-d"}]}),
    }
    listings = [list(await llm_of(patch=each(model)["patch"]).list_models("lab")) for each in (converse, vertex)]
    assert listings == [["a", "us.b"], ["gemini-c", "claude-d"]]
