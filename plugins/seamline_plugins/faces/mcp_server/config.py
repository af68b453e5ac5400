import os
import socket
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr

from seamline import PluginConfig, SeamlineError

SHORTEST_TOKEN = 8


def _token(token: SecretStr) -> SecretStr:
    text = token.get_secret_value().strip()
    if len(text) < SHORTEST_TOKEN or not (text.isascii() and text.isprintable()):
        raise ValueError(f"a token is {SHORTEST_TOKEN} or more ASCII characters. Leave it out to have one made")
    return SecretStr(text)


class Config(PluginConfig):
    transport: Literal["stdio", "http"] = Field("stdio", description="http is streamable HTTP, at /mcp.")
    workspace: Path | None = Field(None, description="Where the tools work, if not in the working directory.")
    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on, for http.")
    port: int = Field(8765, ge=0, le=65535, description="For http. 0 is any that is free.")
    token: Annotated[SecretStr, AfterValidator(_token)] | None = Field(
        None, description="What an http client must send as its bearer token. If there is none, one is made."
    )

    def listen(self) -> socket.socket:
        try:
            return socket.create_server(
                (self.host, self.port), family=socket.AF_INET6 if ":" in self.host else socket.AF_INET
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            message = f"cannot listen on {self.host}:{self.port}: {cause}. Set another mcp-server.host or port."
            raise SeamlineError("START", message) from None
