"""Running the study's server."""

import socket
import sys
from contextlib import closing
from pathlib import Path

from conceptgauge.errors import InputError, import_extra
from conceptgauge.study.database import Database
from conceptgauge.study.manifest import open_study


def serve(study: str | Path, *, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve a study to participants' browsers until interrupted. The link is printed to stdout.

    Args:
        study: The study folder.
        host: The address to listen on. By default only this machine can connect; for others, put HTTPS in front.
        port: The port to listen on. 0 takes a free one.

    Examples:
        >>> cg.study.serve("study")  # doctest: +SKIP
        http://127.0.0.1:8000/
    """
    import_extra("fastapi", "study", "Serving a study")
    uvicorn = import_extra("uvicorn", "study", "Serving a study")
    from conceptgauge.study.web import make_app

    folder = Path(study)
    opened = open_study(folder)
    with _listen(host, port) as listener, closing(Database(folder, opened, create=True)) as database:
        if host not in ("127.0.0.1", "::1", "localhost"):
            print("warning: Other machines can reach this server without encryption. Use HTTPS.", file=sys.stderr)
        print(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/", flush=True)
        # An access log would hold IP addresses and Prolific ids.
        config = uvicorn.Config(
            make_app(opened, database),
            access_log=False,
            log_level="warning",
            server_header=False,
            ws="none",
            timeout_keep_alive=30,
            timeout_graceful_shutdown=5,
        )
        uvicorn.Server(config).run(sockets=[listener])


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535 or not host:
        raise InputError(f"Expected a host, and a port from 0 to 65535; got {host!r} and {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    # Connections inherit this. Without it, each response's body waits 40 ms for the headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
