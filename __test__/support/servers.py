# python3 servers.py KIND HOST PORT: the servers that the tests of ports talk to.
import base64, hashlib, http.server, os, socket, socketserver, struct, sys, time

kind, host, port = sys.argv[1], sys.argv[2], int(sys.argv[3])


class Raw(socketserver.StreamRequestHandler):
    """The first line says what to do with the rest."""

    def handle(self):
        verb, *args = self.rfile.readline().decode().split() or ["nothing"]
        getattr(self, verb)(*args)

    def chunks(self):
        return iter(lambda: self.rfile.read1(65536), b"")

    def nothing(self):
        pass

    def echo(self):
        for chunk in self.chunks():
            self.wfile.write(chunk)

    def digest(self, gate="/"):
        while not os.path.exists(gate):
            time.sleep(0.1)
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        self.wfile.write(digest.hexdigest().encode())

    def send(self, mib):
        for _ in range(int(mib)):
            self.wfile.write(bytes(1 << 20))

    def save(self, path):
        self.request.shutdown(socket.SHUT_WR)
        with open(path + ".new", "wb") as file:
            file.writelines(self.chunks())
        os.rename(path + ".new", path)

    def reset(self):
        self.wfile.write(b"part")
        self.rfile.read(1)
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(self.request.detach())


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def start(self, status, **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def do_GET(self):
        if "Upgrade" in self.headers:
            return self.web_socket()
        if self.path == "/peer":
            self.start(200, Content_Length=5)
            return self.wfile.write(b"%05d" % self.client_address[1])
        self.start(200, Content_Type="text/event-stream", Connection="close")
        self.wfile.write(b"data: first\n\n")
        while not os.path.exists(self.path):
            time.sleep(0.1)
        self.wfile.write(b"data: last\n\n")

    def web_socket(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.start(101, Upgrade="websocket", Connection="Upgrade", Sec_WebSocket_Accept=base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.close_connection = True
        while head := self.rfile.read(6):
            data = bytes(byte ^ head[2 + index % 4] for index, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            if head[0] & 15 == 8:
                return


class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    allow_reuse_address = daemon_threads = True
    request_queue_size = 512


Server((host, port), {"raw": Raw, "web": Web}[kind]).serve_forever()
