"""An extension API server that tells each caller who the aggregator says they are."""
import json
import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Echo(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        body = json.dumps({
            "proxy": self.connection.getpeercert()["subject"][0][0][1],
            "user": self.headers["X-Remote-User"],
            "groups": self.headers.get_all("X-Remote-Group"),
        }).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("tls.crt", "tls.key")
tls.load_verify_locations("/etc/kubernetes/pki/front-proxy-ca.crt")
tls.verify_mode = ssl.CERT_REQUIRED
server = ThreadingHTTPServer(("10.0.0.11", 8443), Echo)
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
