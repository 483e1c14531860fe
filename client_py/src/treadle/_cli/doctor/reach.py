"""Why a daemon cannot be reached, found one layer at a time: gRPC gives all causes one name."""

import os
import socket
import ssl

from .finding import Finding

_WAIT = 3.0


def explain_outage(address: str, ca_file: str | None, symptom: str) -> Finding:
    if address.startswith("unix:"):
        found = _try_socket(address.removeprefix("unix:"))
    else:
        host, _, port = address.rpartition(":")
        found = _try_port(host.strip("[]"), int(port), ca_file)
    detail, advice = found or (
        symptom,
        "Something listens there, but not a working daemon. Use an address that treadled printed "
        "after 'listening on', not the dashboard's; and see its log.",
    )
    return Finding("address", "fault", detail, advice)


def _try_socket(path: str) -> tuple[str, str] | None:
    if os.path.isdir(path):
        return f"{path} is a folder", f"Use unix:{os.path.join(path, 'treadle.sock')}."
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(_WAIT)
            probe.connect(path)
    except PermissionError:
        return f"you may not open {path}", "Run as the daemon's user, or use TCP and its token."
    except OSError as error:
        return (
            f"no daemon listens on {path}: {error.strerror or error}",
            "Start it with `treadled --data-dir DIR`; its socket is then DIR/treadle.sock.",
        )
    return None


def _try_port(host: str, port: int, ca_file: str | None) -> tuple[str, str] | None:
    try:
        probe = socket.create_connection((host, port), _WAIT)
    except socket.gaierror as error:
        return f"the host {host} is unknown: {error.strerror}", "Check its spelling, and DNS."
    except OSError as error:
        return (
            f"no daemon listens on port {port} of {host}: {error.strerror or error}",
            "Start it with --listen HOST:PORT. Check that a container publishes the port, and "
            "that no firewall is in the way.",
        )
    with probe:
        return _try_tls(probe, host, ca_file)


def _try_tls(probe: socket.socket, host: str, ca_file: str | None) -> tuple[str, str] | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        if ca_file:
            context.load_verify_locations(ca_file)
    except ssl.SSLError:
        return f"{ca_file} holds no PEM certificate", "Pass the daemon's cert.pem, or its CA's."
    try:
        context.wrap_socket(probe, server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        if not ca_file:
            return (
                "the daemon uses TLS, and you have named no certificate to trust",
                "Pass its cert.pem, or its CA's, as --ca-file or TREADLE_CA_FILE.",
            )
        return (
            f"the daemon's certificate is refused: {error.verify_message}",
            "Copy its present cert.pem again, and use a host name that is in that.",
        )
    except OSError as error:
        if ca_file and "ALERT" not in str(error):  # Only TLS sends one.
            return "that port has no TLS", "Leave out --ca-file and TREADLE_CA_FILE."
    return None
