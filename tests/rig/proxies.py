"""A company's network on loopback: its proxies, its certificate authority, and servers for which a proxy counts."""

import base64
import datetime
import ipaddress
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

FAR = "127.0.0.2"  # On loopback, but not one of the names that always skip the proxy.


class Authority:
    """A root as companies have made them: with no key usage and no key ids, which Python 3.13 demands by default."""

    def __init__(self, folder, name="Our company"):
        self.folder, self.name = folder, name
        self.key, self.certificate = self._make(name, None, (), 1)
        self.file = self._save(f"{name}.pem", self.certificate)

    def server(self, *hosts, days=1):
        """Return a server's TLS context for `hosts`. With negative `days`, its certificate has expired."""
        key, certificate = self._make("server", self.key, hosts or [FAR], days)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._save("server.pem", certificate, key))
        return context

    def _make(self, subject, signer, hosts, days):
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes
        from cryptography.hazmat.primitives.asymmetric import rsa

        key = Authority.shared_key = getattr(Authority, "shared_key", None) or rsa.generate_private_key(65537, 2048)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={name}") for name in (self.name, subject))
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, now - 9 * day, now + days * day)
        names = [x509.DNSName(h) if h[-1].isalpha() else x509.IPAddress(ipaddress.ip_address(h)) for h in hosts]
        extension = x509.SubjectAlternativeName(names) if signer else x509.BasicConstraints(True, None)
        return key, builder.add_extension(extension, False).sign(signer or key, hashes.SHA256())

    def _save(self, name, certificate, key=None):
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) if key else b""
        (path := self.folder / name).write_bytes(certificate.public_bytes(Encoding.PEM) + private)
        return str(path)


class Running:
    """Serves in a thread until the block ends. With `tls`, each connection starts with a handshake."""

    daemon_threads, block_on_close, tls = True, False, None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, address)

    @property
    def port(self):
        return self.server_address[1]


class Site(Running, ThreadingHTTPServer):
    """Answers every request with `body`. `requests` has the Host header and the path of each request."""

    def __init__(self, tls=None, body=b"hello", content_type="text/plain"):
        super().__init__((FAR, 0), _Page)
        self.tls, self.body, self.content_type, self.requests = tls, body, content_type, []
        self.url = f"{'https' if tls else 'http'}://{FAR}:{self.port}"


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.headers["host"], self.path))
        self.send_response(200)
        self.send_header("content-type", self.server.content_type)
        self.send_header("content-length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    do_POST = do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Proxy(Running, socketserver.ThreadingTCPServer):
    """An HTTP or SOCKS5 proxy. It leads only to `servers`, and picks one by its port, whatever the host is called.

    `asked` has the host and port of each request. `refusal` is the HTTP status line, or the SOCKS reply code, for all.
    """

    def __init__(self, scheme, *servers, login=None, refusal=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Socks if scheme.startswith("socks") else _Http)
        self.leads_to = {server.server_address[1]: server.server_address for server in servers}
        self.login, self.refusal, self.tls, self.asked = login, refusal, tls, []
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{scheme}://{self.address}"


class _Http(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        if not (line := self.rfile.readline().decode("latin-1")).endswith("HTTP/1.1\r\n"):
            return None
        method, target, _ = line.split()
        headers = list(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
        url = urlsplit("//" * (method == "CONNECT") + target)
        self.server.asked.append((url.hostname, url.port))
        login = self.server.login and b"Basic " + base64.b64encode(self.server.login.encode())
        if login and not any(login in header for header in headers):
            return self.refuse("407 Proxy Authentication Required")
        if self.server.refusal or url.port not in self.server.leads_to:
            return self.refuse(self.server.refusal or "502 Bad Gateway")
        with socket.create_connection(self.server.leads_to[url.port]) as server:
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                kept = [each for each in headers if not each.lower().startswith((b"proxy-", b"connection"))]
                start = f"{method} {target.partition(url.netloc)[2]} HTTP/1.1\r\nConnection: close\r\n"
                server.sendall(b"".join([start.encode(), *kept, b"\r\n"]))
            return _relay(self.request, server)

    def refuse(self, status):
        self.wfile.write(f"HTTP/1.1 {status}\r\nContent-Length: 3\r\nConnection: close\r\n\r\nNo.".encode())
        while self.request.recv(1 << 16):  # Closing before the request's body is read would lose the reply.
            pass


class _Socks(socketserver.StreamRequestHandler):
    def handle(self):
        def counted():
            return self.rfile.read(int.from_bytes(self.rfile.read(1)))

        method = 2 if self.server.login else 0
        if self.rfile.read(1) != b"\5":
            return None
        if method not in counted():
            return self.wfile.write(b"\5\xff")
        self.wfile.write(bytes([5, method]))
        if self.server.login:
            self.rfile.read(1)
            if counted() + b":" + counted() != self.server.login.encode():
                return self.wfile.write(b"\1\1")
            self.wfile.write(b"\1\0")
        kind = self.rfile.read(4)[3]
        host = counted().decode() if kind == 3 else str(ipaddress.ip_address(self.rfile.read(4 if kind == 1 else 16)))
        self.server.asked.append((host, port := int.from_bytes(self.rfile.read(2))))
        code = self.server.refusal or (0 if port in self.server.leads_to else 5)
        self.wfile.write(bytes([5, code, 0, 1]) + bytes(6))
        if code:
            return None
        with socket.create_connection(self.server.leads_to[port]) as server:
            return _relay(self.request, server)


def _relay(client, server):
    while True:
        for source in select.select([client, server], [], [])[0]:
            if not (data := source.recv(1 << 16)):
                return
            (server if source is client else client).sendall(data)


class DeadPort(socket.socket):
    """A port that the test holds. It refuses connections, or with `listen()` takes them and says nothing."""

    def __init__(self, host="127.0.0.1"):
        super().__init__()
        self.bind((host, 0))
        self.port = self.getsockname()[1]
        self.address = f"{host}:{self.port}"
