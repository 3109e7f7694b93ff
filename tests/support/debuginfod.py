"""A debuginfod server on loopback."""

import http.server
import threading


class Debuginfod(http.server.HTTPServer):
    """Serves `files`, by the path of the request, while a `with` block lasts."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            body = self.server.files.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.files = {}
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def take(self, digits, kind, file):
        self.files[f"/buildid/{digits}/{kind}"] = file.read_bytes()
        file.unlink()
