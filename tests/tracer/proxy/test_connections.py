"""The proxy's own connections: TLS, a network's HTTP proxy, and keeping them open."""

import asyncio
import shutil
import ssl
import subprocess
from http.server import BaseHTTPRequestHandler

import pytest
from providers import on_loopback

from runback.tracer.proxy.connections import UpstreamConnections
from runback.tracer.proxy.messages import Request


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        said = f"{self.client_address[1]} {self.path} {self.headers['proxy-authorization']}".encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(said), said))
        self.close_connection = self.path == "/last"


def fetch(*urls):
    """For each: the port that it came from, its target, and its password for a network's proxy."""

    async def each():
        connections, answers = UpstreamConnections(), []
        try:
            for url in urls:
                response = await connections.send(Request("GET", url, [], b""))
                answers.append((await response.aread()).decode().split(" ", 2))
                await response.aclose()
                await asyncio.sleep(0.5 if url.endswith("/last") else 0)
        finally:
            await connections.close()
        return answers

    return asyncio.run(each())


def test_a_connection_is_used_again_until_the_server_closes_it():
    with on_loopback(Echo) as url:
        first, second, third = (port for port, _, _ in fetch(url, f"{url}/last", url))

    assert first == second != third


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_an_upstreams_certificate_is_verified(monkeypatch):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    command = f"openssl req -x509 {key} -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")

    class Secure(Echo):
        def setup(self):
            self.request = context.wrap_socket(self.request, server_side=True)
            super().setup()

    with on_loopback(Secure) as plain:
        url = plain.replace("http", "https") + "/a"
        with pytest.raises(ssl.SSLCertVerificationError):
            fetch(url)
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        first, second = fetch(url, url)

    assert first[1] == "/a"
    assert second == first


def test_a_networks_proxy_is_used_for_all_but_this_machine(monkeypatch):
    with on_loopback(Echo) as url:
        monkeypatch.setenv("http_proxy", url.replace("//", "//user:dummy@"))
        monkeypatch.setenv("no_proxy", "other")
        far, near = fetch("http://127.0.0.2:9/a", f"{url}/a")

    assert far[1:] == ["http://127.0.0.2:9/a", "Basic dXNlcjpkdW1teQ=="]
    assert near[1:] == ["/a", "None"]
