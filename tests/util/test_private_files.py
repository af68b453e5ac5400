import pytest

from rig.agent import play
from seamline.fs import is_private
from seamline.testing import calls

PRIVATE = """.env .env.local .envrc prod.env .env~ .env.bak #.env# .#.env .env.swp ..env.swp .env_backup .env2
id_rsa id_rsa.bak id_rsa.old id_rsa~ id_ed25519_work id_ecdsa_sk github_id_rsa .id_rsa.swp ssh_host_rsa_key putty.ppk
server.key.orig x.pem~ x.pem.~1~ x.key.2024-01-31 .npmrc.bak .netrc.1 _netrc .pgpass.old prod.env.bak credentials.json
.docker/config.json .ssh/id_rsa.pub .ssh.bak/config .aws/.env.example .envrc.local"""
ORDINARY = """.env.example .env.local.sample .envrc.example .environment env.py .env/ id_rsa.pub id_rsa.pub.bak
id_ed25519_work-cert.pub id_rsa_parser.py test_id_rsa.go valid_rsa monkey keys.py server.key.py .npmrc.example
x.key.pub config.json credentials.py"""


@pytest.mark.parametrize("name", [*PRIVATE.split(), ".env copy", "Copy of .env", "server.key (1)", ".npmrc copy 2"])
def test_a_credential_file_and_its_backups_are_private(name):
    assert is_private(f"/project/{name}")


@pytest.mark.parametrize("name", ORDINARY.split())
def test_samples_public_keys_and_source_files_are_not_private(name):
    assert not is_private(f"/project/{name}")


async def test_a_backup_is_neither_read_nor_searched_unasked(box):
    box.write(".env~", "NAME=hidden-value")
    read, found = await play(calls("read", path=".env~"), calls("grep", pattern="NAME"), approve="ask")
    assert read.is_error and "hidden-value" not in read.text + found.text
