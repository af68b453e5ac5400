"""A real OAuth server on loopback: Authlib, with discovery, registration, PKCE, and refresh tokens that work once."""

import threading
import time
from types import SimpleNamespace

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin, grants
from authlib.oauth2.rfc7591 import ClientRegistrationEndpoint
from authlib.oauth2.rfc7636 import CodeChallenge
from authlib.oauth2.rfc8628 import DeviceAuthorizationEndpoint, DeviceCodeGrant, DeviceCredentialDict
from flask import Flask, redirect, request
from werkzeug.serving import make_server

METHODS = ["none", "client_secret_basic", "client_secret_post"]


class AlwaysChallenge(CodeChallenge):
    def is_code_challenge_required(self, *_):
        return True


class Client(ClientMixin):
    def __init__(self, client_id, secret=None, redirect_uris=None):
        self.client_id, self.secret, self.redirect_uris = client_id, secret, redirect_uris

    def get_client_id(self):
        return self.client_id

    def get_allowed_scope(self, scope):
        return scope

    def check_redirect_uri(self, uri):
        return uri in self.redirect_uris if self.redirect_uris else uri.startswith("http://127.0.0.1:")

    def check_client_secret(self, secret):
        return secret == self.secret

    def check_endpoint_auth_method(self, method, _):
        return (method != "none") == bool(self.secret)

    def check_grant_type(self, *_):
        return True

    check_response_type = check_grant_type


class OAuthServer:
    def __init__(self):
        self.grants = []  # The type of each grant that was requested.
        self.issued = []
        self.codes, self.refresh_tokens, self.devices, self.verdicts = {}, set(), {}, {}
        self.access_tokens = {}  # Those that are valid, each with its client, scopes and resource.
        self.clients = {"tests": Client("tests")}
        self.delay = 0
        self.token_redirect = None
        self.http = make_server("127.0.0.1", 0, self._app(), threaded=True)
        self.url = f"http://127.0.0.1:{self.http.port}"
        self.settings = {name + "_url": f"{self.url}/{name}" for name in ("authorize", "token", "device")}
        self.settings |= {"client_id": "tests", "scopes": ["chat"]}
        self.metadata = {
            "issuer": self.url,
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "registration_endpoint": f"{self.url}/register",
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": METHODS,
        }
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def _save(self, token, asked):
        self.issued.append(token)
        self.access_tokens[token["access_token"]] = {
            "client_id": asked.client.client_id,
            "scopes": token.get("scope", "").split(),
            "resource": asked.form.get("resource"),
        }
        self.refresh_tokens.add(token["refresh_token"])

    def _app(self):
        app = Flask(__name__)
        app.config["OAUTH2_REFRESH_TOKEN_GENERATOR"] = True
        server = AuthorizationServer(app, self.clients.get, self._save)
        server.register_grant(self._code_grant(), [AlwaysChallenge()])
        server.register_grant(self._refresh_grant())
        server.register_grant(self._device_grant())
        server.register_endpoint(self._device_endpoint())
        server.register_endpoint(self._registration_endpoint())

        @app.get("/authorize")
        def authorize():
            user = None if request.args.get("deny") else "user"
            return server.create_authorization_response(grant_user=user, grant=server.get_consent_grant(end_user=user))

        @app.post("/token")
        def token():
            self.grants.append(request.form["grant_type"].rpartition(":")[2])
            time.sleep(self.delay)
            return redirect(self.token_redirect, 307) if self.token_redirect else server.create_token_response()

        app.post("/device", endpoint="device")(lambda: server.create_endpoint_response("device_authorization"))
        app.post("/register", endpoint="register")(lambda: server.create_endpoint_response("client_registration"))
        app.get("/.well-known/oauth-authorization-server")(lambda: self.metadata)
        return app

    def _code_grant(state):
        class Grant(grants.AuthorizationCodeGrant):
            TOKEN_ENDPOINT_AUTH_METHODS = METHODS

            def save_authorization_code(self, code, request):
                asked = request.payload.data
                state.codes[code] = SimpleNamespace(
                    code=code,
                    code_challenge=asked["code_challenge"],
                    code_challenge_method=asked["code_challenge_method"],
                    get_redirect_uri=lambda: asked["redirect_uri"],
                    get_scope=lambda: asked.get("scope", ""),
                )

            def query_authorization_code(self, code, client):
                return state.codes.get(code)

            def delete_authorization_code(self, found):
                del state.codes[found.code]

            def authenticate_user(self, found):
                return "user"

        return Grant

    def _refresh_grant(state):
        class Grant(grants.RefreshTokenGrant):
            TOKEN_ENDPOINT_AUTH_METHODS = METHODS
            INCLUDE_NEW_REFRESH_TOKEN = True

            def authenticate_refresh_token(self, token):
                scope = next((each.get("scope") for each in state.issued if each["refresh_token"] == token), None)
                found = SimpleNamespace(token=token, check_client=lambda _: True, get_scope=lambda: scope)
                return found if token in state.refresh_tokens else None

            def authenticate_user(self, found):
                return "user"

            def revoke_old_credential(self, found):
                state.refresh_tokens.remove(found.token)

        return Grant

    def _device_grant(state):
        class Grant(DeviceCodeGrant):
            def query_device_credential(self, code):
                return state.devices.get(code)

            def query_user_grant(self, user_code):
                return ("user", state.verdicts[user_code]) if user_code in state.verdicts else None

            def should_slow_down(self, credential):
                return False

        return Grant

    def _device_endpoint(state):
        class Endpoint(DeviceAuthorizationEndpoint):
            INTERVAL = 1

            def get_verification_uri(self):
                return f"{state.url}/activate"

            def save_device_credential(self, client_id, scope, data):
                more = {"client_id": client_id, "scope": scope, "expires_at": time.time() + 600}
                state.devices[data["device_code"]] = DeviceCredentialDict(data | more)

        return Endpoint

    def _registration_endpoint(state):
        class Endpoint(ClientRegistrationEndpoint):
            def authenticate_token(self, request):
                return True  # Anyone may register.

            def get_server_metadata(self):
                return state.metadata | {"grant_types_supported": ["authorization_code", "refresh_token"]}

            def save_client(self, info, metadata, request):
                if metadata["token_endpoint_auth_method"] == "none":
                    info.pop("client_secret", None)
                client = Client(info["client_id"], info.get("client_secret"), metadata["redirect_uris"])
                state.clients[client.client_id] = client
                return client

        return Endpoint
