"""Credentials for routes and other servers: the order in which they are looked up, `auth.json`, and logins."""

from seamline.auth.config import OAuth
from seamline.auth.credentials import Credential, Credentials, store_key
from seamline.auth.row_login import Login

__all__ = ["Credential", "Credentials", "Login", "OAuth", "store_key"]
