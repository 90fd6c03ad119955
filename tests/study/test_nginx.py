"""The manual's own configuration, with real nginx and a self-signed certificate."""

import re
import shutil
import socket
import ssl
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from study.browsing import TINY, agree, go_on, prolific_link
from study.support import LINK, exported, server_process

NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(NGINX is None, reason="nginx is not installed")]
MANUAL = Path(__file__).resolve().parents[2] / "docs" / "study.md"
CERTIFY = (
    "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=study.example.org "
    "-addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"
)


def configuration(folder, port, upstream):
    """Only the ports and the certificate's folder differ from the manual. The frame keeps nginx's files in `folder`."""
    (server,) = re.findall(r"```nginx\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.S)
    changes = {"listen 443": f"listen 127.0.0.1:{port}", "/etc/ssl/study": folder, "http://127.0.0.1:8000/": upstream}
    for written, here in changes.items():
        assert written in server
        server = server.replace(written, str(here))
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    frame = "daemon off; master_process off; pid nginx.pid; events {}"
    return f"{frame} http {{ access_log access.log; {scratch}\n{server} }}"


@contextmanager
def behind_nginx(folder, upstream):
    folder.mkdir()
    subprocess.run(CERTIFY.split(), cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "nginx.conf").write_text(configuration(folder, port, upstream))
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as nginx:
        try:
            while not (folder / "nginx.pid").exists():  # written once it listens
                assert nginx.poll() is None, (folder / "error.log").read_text()
                time.sleep(0.05)
            yield f"https://127.0.0.1:{port}/birds"
        finally:
            nginx.terminate()


@pytest.mark.parametrize("new_browser", ["laptop"], indirect=True)
def test_a_study_runs_under_a_sub_path_behind_https(new_browser, short_study, tmp_path):
    folder, proxy = short_study(**TINY, completion_code="DONE"), tmp_path / "nginx"
    with server_process(folder) as upstream, behind_nginx(proxy, upstream) as address:
        trusted = ssl.create_default_context(cafile=proxy / "fullchain.pem")
        assert httpx.get(f"{address}/study.json", verify=trusted, trust_env=False).status_code == 404
        page = new_browser(prolific_link(address), ignore_https_errors=True)  # a link that lacks the final slash
        responses = []
        page.on("response", lambda response: responses.append(response))
        page.reload()
        agree(page)
        go_on(page)
        assert page.inner_text("code") == "DONE"
        assert all(r.url.startswith(f"{address}/") and r.status in (200, 303) for r in responses)
        assert {"stylesheet", "script", "image"} <= {r.request.resource_type for r in responses}
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (True, True, "/birds")
    assert exported(folder, prolific=True)["prolific"].to_dict("records") == [LINK | {"status": "complete"}]
    assert [log.read_text() for log in proxy.glob("*.log")] == ["", ""]
