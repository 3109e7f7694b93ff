"""Whom `serve` answers, what its HTTP process may do, and the package's systemd unit."""

import functools
import gzip
import http.server
import json
import os
import pwd
import re
import secrets
import shutil
import signal
import socket
import ssl
import stat
import subprocess
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support import service_unit
from support.browser import Chromium
from support.descriptors import open_files
from support.recording import wait_until
from support.served import Served, spinning
from support.tool import TIMEOUT_SECONDS, Tool

PROFILE = "/debug/pprof/profile?seconds=1"
TOKEN = secrets.token_hex(16)
BEARER = {"Authorization": f"Bearer {TOKEN}"}
NOBODY, ADA, BOB = 65534, 61001, 61002
MANUAL = Path(__file__).resolve().parents[2] / "docs/serve-access.md"


@pytest.fixture(scope="module")
def target(spinner):
    """The options that record an idle process."""
    with spinning(spinner, busy=False) as process:
        yield "-p", process.pid, "-e", "cpu-clock:u"


@pytest.fixture(scope="module")
def local(kvmprof_path, target, tmp_path_factory):
    """A server without a token."""
    kvmprof = Tool(kvmprof_path, tmp_path_factory.mktemp("served"))
    with closing(kvmprof), Served(kvmprof, *target) as served:
        yield served
        # A sanitizer cannot write its report in the sandbox, so this note is all that it leaves.
        assert "the HTTP process" not in served.notes


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "token"
    path.touch(0o600)
    path.write_text(TOKEN + "\n")
    return path


@pytest.fixture(scope="session")
def installed(require):
    def find(name):
        require(shutil.which(name), f"{name} is not installed; run tools/setup")
        return shutil.which(name)
    return find


@pytest.fixture
def curl(installed):
    """Gives the status and the body; the status is 0 if there was no answer."""
    def ask(*words, user=None):
        output = subprocess.run([installed("curl"), "-qs", "-w", "%{http_code}", *words], env={},
                                user=user, text=True, capture_output=True,
                                timeout=TIMEOUT_SECONDS).stdout
        return int(output[-3:]), output[:-3]
    return ask


@pytest.fixture
def certify(installed, tmp_path):
    """Makes a self-signed certificate and its key, as the manual does."""
    def make(name):
        certificate, key = tmp_path / f"{name}.pem", tmp_path / f"{name}.key"
        subprocess.run([installed("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=kvm7", "-addext",
                        "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
                       check=True, capture_output=True)
        return certificate, key
    return make


@pytest.fixture
def is_root(require):
    require(os.geteuid() == 0, "acting as another user needs root")


def port_of(served):
    return int(served.url.rpartition(":")[2])


def connect(served, sends=b""):
    connection = socket.create_connection(("127.0.0.1", port_of(served)), TIMEOUT_SECONDS)
    connection.sendall(sends)
    return connection


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def http_process(served):
    children = Path(f"/proc/{served.pid}/task/{served.pid}/children").read_text().split()
    pid, = (int(pid) for pid in children if status_of(pid)["Name"] == ["kvmprof-http"])
    return pid


def tcp_sockets_of(pid):
    """The local address and the state of each, as /proc/net shows them."""
    held = open_files(pid)
    rows = [line.split() for table in Path("/proc/net").glob("tcp*")
            for line in table.read_text().splitlines()[1:]]
    return {(row[1], row[3]) for row in rows if f"socket:[{row[9]}]" in held}


def test_it_listens_on_loopback_by_default(kvmprof, target, require):
    process = kvmprof.popen("serve", *target)
    note = next(line for line in process.stderr if "9477" in line)
    require("in use" not in note, "another program has the default port", optional=True)
    assert note == "kvmprof: serving on http://127.0.0.1:9477\n"
    assert tcp_sockets_of(process.pid) == {(f"0100007F:{9477:04X}", "0A")}


@pytest.mark.parametrize("address", [":0", "0.0.0.0:0", "[::]:0"])
def test_another_address_needs_a_token(kvmprof, target, address):
    assert "--token-file" in kvmprof("serve", *target, "--listen", address, status=2).stderr


def test_a_unix_socket_is_its_owners_alone(kvmprof, target, curl, tmp_path):
    with Served(kvmprof, *target, listen="unix:socket", umask=0):
        assert stat.filemode((tmp_path / "socket").stat().st_mode) == "srw-------"
        status, body = curl("--unix-socket", tmp_path / "socket", "http://localhost/targets")
        assert (status, json.loads(body)[0]["targets"]) == (200, ["localhost"])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:socket"])
def test_another_local_user_is_refused(kvmprof, target, curl, tmp_path, is_root, listen):
    tmp_path.chmod(0o755)
    with Served(kvmprof, *target, "--allow-user", ADA, listen=listen) as served:
        way = (["--unix-socket", tmp_path / "socket", "http://localhost/targets"]
               if listen.startswith("unix:") else [served.url + "/targets"])
        assert [curl(*way, user=user)[0] for user in (0, ADA, NOBODY)] == [200, 200, 403]
        assert curl(*way, user=BOB) == (403, f"the user {BOB} is not served; see --allow-user\n")


def test_the_caller_of_sudo_is_served(kvmprof, target, curl, is_root):
    account = pwd.getpwnam("daemon")
    sudo = {"SUDO_UID": str(account.pw_uid), "SUDO_GID": str(account.pw_gid), "SUDO_USER": "daemon"}
    with Served(kvmprof, *target, env=sudo) as served:
        assert [curl(served.url, user=user)[0] for user in (account.pw_uid, BOB)] == [200, 403]


def test_every_route_needs_the_token(kvmprof, target, token_file, curl):
    with Served(kvmprof, *target, "--token-file", token_file) as served:
        offered = served.get("/missing", 404, BEARER).text.split("there are: ")[1]
        routes = [route + "?seconds=1" for route in offered.strip().split(", ")]
        assert PROFILE in routes
        for route in (*routes, "/missing"):
            assert "Bearer" in served.get(route, 401).headers["WWW-Authenticate"]
            served.get(route, 401, {"Authorization": f"Bearer {TOKEN[:-1]}"})
            assert curl("--head", served.url + route)[0] == 401
        for route in routes:
            served.get(route, 200, BEARER)
        assert curl("--user", f"anyone:{TOKEN}", served.url)[0] == 200
    assert TOKEN not in served.notes and "in clear" not in served.notes


def test_a_token_from_a_windows_editor_works(kvmprof, target, token_file):
    token_file.write_text(f"{TOKEN} \r\n", encoding="utf-8-sig")
    token_file.chmod(0o644)
    with Served(kvmprof, *target, "--token-file", token_file) as served:
        served.get("/", 200, BEARER)
        assert f"{token_file} is a secret, but every user may read it" in served.notes


@pytest.mark.parametrize("content, cause", [
    (None, "No such file"), (b"", "has 0 characters"), (TOKEN.encode("utf-16"), "UTF-16"),
    (f"# for Prometheus\n{TOKEN}\n".encode(), "several lines")],
    ids=["missing", "empty", "utf-16", "comment"])
def test_a_bad_token_file_opens_nothing(kvmprof, target, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "secret").write_bytes(content)
    error = kvmprof("serve", *target, "--listen", "127.0.0.1:0", "--token-file", "secret",
                    status=1).stderr
    assert cause in error and "secret" in error and TOKEN not in error


def test_an_empty_name_does_not_switch_protection_off(kvmprof, target):
    for options in (["--token-file", ""], ["--tls-cert", "", "--tls-key", ""]):
        assert options[0] in kvmprof("serve", *target, "--listen", "127.0.0.1:0", *options,
                                     status=2).stderr


def test_tls_with_a_self_signed_certificate(kvmprof, target, token_file, certify, curl):
    certificate, key = certify("server")
    for path in (certificate, key):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    trusted = certificate.with_name("trusted.pem")
    trusted.write_text(certificate.read_text(encoding="utf-8-sig"))
    with Served(kvmprof, *target, "--token-file", token_file, "--tls-cert", certificate,
                "--tls-key", key) as served, connect(served, b"\x16\x03\x01"):
        url = f"https://127.0.0.1:{port_of(served)}"
        assert served.url == url
        ask = functools.partial(curl, "--oauth2-bearer", TOKEN, "--cacert", trusted)
        for version in (["--tlsv1.3"], ["--tls-max", "1.2"]):
            status, body = ask(*version, url + "/targets")
            assert (status, json.loads(body)[0]["labels"]["__scheme__"]) == (200, "https")
        for encoding in ([], ["--compressed"]):
            assert ask(*encoding, url + "/flame")[1].rstrip().endswith("</html>")
        assert curl("--cacert", trusted, url)[0] == 401
        assert ask(url.replace("https", "http"))[0] == 0
        with connect(served) as plain, pytest.raises(ssl.SSLCertVerificationError):
            ssl.create_default_context().wrap_socket(plain, server_hostname="127.0.0.1")
    assert "the HTTP process" not in served.notes


def test_a_wrong_key_is_named(kvmprof, target, certify):
    (certificate, _), (_, other_key) = certify("server"), certify("other")
    serve = functools.partial(kvmprof, "serve", *target, "--listen", "127.0.0.1:0", "--tls-cert",
                              certificate)
    assert "--tls-key" in serve(status=2).stderr
    assert "no private key" in serve("--tls-key", certificate, status=1).stderr
    assert str(other_key) in serve("--tls-key", other_key, status=1).stderr


@pytest.mark.parametrize("headers", [
    {"Sec-Fetch-Site": "cross-site"}, {"Origin": "https://site.example"},
    {"Host": "site.example:9477", "Sec-Fetch-Site": "same-origin"}],
    ids=["cross-site", "older browser", "rebound"])
def test_a_web_page_is_refused(local, headers):
    for route in ("/", "/flame", PROFILE, "/targets", "/metrics", "/perf.data?seconds=1"):
        assert "Access-Control-Allow-Origin" not in local.get(route, 403, headers).headers


def test_in_a_browser_another_site_can_only_link(local, kvmprof, require, tmp_path):
    require(Chromium.is_installed(), "Chromium is not installed", optional=True)
    kvmprof.require_no_sanitizer("the headers above are enough for sanitizers")
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text(f'<a href="{local.url}/flame">flame graph</a>')
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with (http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as site,
          closing(Chromium(tmp_path)) as browser):
        threading.Thread(target=site.serve_forever, daemon=True).start()
        browser.go_to(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
        assert browser.evaluate("""return Promise.allSettled(
            ["cors", "no-cors"].map(mode => fetch(arguments[0], {mode})))
            .then(all => all.map(each => each.status))""", local.url) == ["rejected"] * 2
        browser.click("a")
        wait_until(lambda: browser.texts("#open"))
        browser.click("#open")
        wait_until(lambda: browser.texts("#summary"))
        browser.wait_for_flame_graph()


def test_the_http_process_has_no_privileges(local):
    status = status_of(http_process(local))
    assert {int(status[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])
    assert "libmicrohttpd" not in Path(f"/proc/{local.pid}/maps").read_text()
    if os.geteuid() == 0:
        assert status["Uid"] == status["Gid"] == [str(NOBODY)] * 4 and status["Groups"] == []
        assert not [name for name in open_files(http_process(local)) if "perf_event" in name]


def test_large_and_slow_requests_disturb_nobody(local):
    local.get("/?vm=" + "x" * 9000, 431)
    with ExitStack() as stack:
        for start in (b"", b"GET /targets HTTP/1.1\r\nHost: localhost\r\nX-Slow: ") * 50:
            stack.enter_context(connect(local, start))
        stack.enter_context(connect(local, b"GET /flame HTTP/1.1\r\nHost: localhost\r\n\r\n" * 50))
        with connect(local) as endless, pytest.raises(ConnectionError):
            for _ in range(1024):
                endless.sendall(b"GET /" + b"x" * 2**20)
        local.get(PROFILE)
        # The recording process holds the listening socket alone.
        assert {state for _, state in tcp_sockets_of(local.pid)} == {"0A"}


def test_a_dead_http_process_is_replaced(kvmprof, target, token_file):
    with Served(kvmprof, *target, "--token-file", token_file) as served:
        token_file.unlink()
        os.kill(http_process(served), signal.SIGKILL)
        served.wait_for_note("another is started")
        served.get("/", 401)
        served.get("/", 200, BEARER)


@pytest.fixture
def analyze(installed, kvmprof, tmp_path):
    """Runs systemd-analyze on the unit, with the manual's drop-in."""
    unit = tmp_path / service_unit.UNIT.name
    unit.write_text(service_unit.UNIT.read_text().replace("=kvmprof ", f"={kvmprof.path} "))
    drop_in = tmp_path / f"{unit.name}.d/override.conf"
    drop_in.parent.mkdir()
    drop_in.write_text(re.search(r"(?s)```ini\n(.*?)```", MANUAL.read_text())[1])
    return lambda *words: Tool(Path(installed("systemd-analyze")), tmp_path)(*words, unit)


def test_systemd_accepts_the_unit_and_rates_it(analyze):
    assert "kvmprof" not in analyze("verify", "--man=no").stderr
    # Exposure from 0 to 100, on which a service with no settings has 96.
    analyze("security", "--offline=true", "--threshold=55")


def test_the_manual_explains_each_capability():
    assert (set(re.findall(r"CAP_\w+", MANUAL.read_text()))
            == set(service_unit.words_of("CapabilityBoundingSet")))


def test_it_works_within_the_units_limits(kvmprof, spinner, installed, is_root, tmp_path):
    """On another user's program in a private folder, which takes the capabilities to read."""
    installed("systemd-analyze")
    (tmp_path / "private").mkdir(0o700)
    program = shutil.copy(spinner, tmp_path / "private")
    for path in (program, tmp_path / "private"):
        os.chown(path, ADA, ADA)
    tmp_path.chmod(0o755)

    class Confined(Tool):
        def popen(self, *args, **options):
            return super().popen(service_unit.bounding_set(), "env", "-u", "HOME", kvmprof.path,
                                 *args, preexec_fn=service_unit.system_call_filter(), **options)

    with (closing(Confined(Path(installed("setpriv")), tmp_path)) as confined,
          spinning(program, user=ADA) as process,
          Served(confined, "-p", process.pid, "-F", 499) as served):
        assert status_of(served.pid)["Seccomp"] == ["2"]
        assert status_of(http_process(served))["Uid"] == [str(NOBODY)] * 4
        wait_until(lambda: b"leaf" in gzip.decompress(served.get(PROFILE).body))
