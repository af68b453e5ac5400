"""Credentials for routes: the order in which they are looked up, `auth.json`, and OAuth logins."""

from seamline.auth.config import OAuth
from seamline.auth.credentials import Credential, Credentials, store_key

__all__ = ["Credential", "Credentials", "OAuth", "store_key"]
