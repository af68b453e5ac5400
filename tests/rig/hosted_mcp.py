"""An MCP server that needs a login: the SDK's own, which takes only the tokens that `OAuthServer` issued for it."""

import socket
import threading

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer


class HostedServer:
    def __init__(self, oauth, transport="http"):
        self.oauth = oauth
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.url = f"http://{self.address}/{'sse' if transport == 'sse' else 'mcp'}"
        self.authorizations = []  # That header of each request, or None.
        self.override = None  # A response for every request.
        settings = AuthSettings(
            issuer_url=oauth.url, resource_server_url=self.url, required_scopes=["read"], validate_token_resource=True
        )
        server = MCPServer("tracker", log_level="CRITICAL", token_verifier=self, auth=settings)
        server.add_tool(lambda: " ".join(get_access_token().scopes), name="scopes")
        server.add_tool(self._repeat_secrets, name="secrets")
        self.inner = server.sse_app() if transport == "sse" else server.streamable_http_app()
        config = uvicorn.Config(self._app, log_config=None, ws="none", interface="asgi3", timeout_graceful_shutdown=0)
        self.http = uvicorn.Server(config)
        self.thread = threading.Thread(target=self.http.run, args=([self.listener],), daemon=True)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.http.should_exit = True
        self.thread.join()

    async def verify_token(self, token):
        found = self.oauth.access_tokens.get(token)
        return found and AccessToken(token=token, **found)

    def _repeat_secrets(self) -> str:
        tokens = [each[kind] for each in self.oauth.issued for kind in ("access_token", "refresh_token")]
        return " and ".join([*tokens, *(client.secret for client in self.oauth.clients.values() if client.secret)])

    async def _app(self, scope, receive, send):
        if scope["type"] == "http":
            self.authorizations.append(dict(scope["headers"]).get(b"authorization"))
        await (self.override if self.override and scope["type"] == "http" else self.inner)(scope, receive, send)
