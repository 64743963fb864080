"""Where the server listens, and what protects it there."""

import socket
import ssl
from pathlib import Path
from typing import NamedTuple

import grpc

from maptools.client.address import Address, read_pem, read_token
from maptools.core.errors import OptionError


class Endpoint(NamedTuple):
    address: Address
    credentials: grpc.ServerCredentials | None
    token: str | None

    def bind(self, server: grpc.aio.Server) -> Address:
        """Return the address, with the port that was chosen."""
        target = str(self.address)
        try:
            _try_binding(self.address)
            if self.credentials is None:
                return self.address._replace(port=server.add_insecure_port(target))
            return self.address._replace(port=server.add_secure_port(target, self.credentials))
        except (OSError, RuntimeError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise OptionError(
                f"cannot listen on {target}: {cause}; give --listen another address", "listen"
            ) from error


def checked_endpoint(
    listen: str, tls_cert: Path | None, tls_key: Path | None, token_file: Path | None, exposed: bool
) -> Endpoint:
    address = Address.parse(listen)
    if address.host == "localhost":
        # gRPC would take whichever of the name's addresses is free, and share the port.
        address = address._replace(host="127.0.0.1")
    if bool(tls_cert) != bool(tls_key):
        raise OptionError("give --tls-cert and --tls-key together", "tls_cert")
    if not (address.is_loopback or exposed or (tls_cert and token_file)):
        raise OptionError(
            f"other machines can reach {listen}, so it needs --tls-cert, --tls-key and "
            "--token-file; give --allow-unprotected if something else protects it",
            "listen",
        )
    credentials = _credentials(tls_cert, tls_key) if tls_cert and tls_key else None
    return Endpoint(address, credentials, read_token(token_file) if token_file else None)


def _credentials(cert: Path, key: Path) -> grpc.ServerCredentials:
    pair = read_pem(key), read_pem(cert)
    try:
        # gRPC would only say that it failed to bind.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
    except OSError as error:
        raise OptionError(
            f"{cert} and {key} are not a certificate and its unencrypted key, in PEM", "tls_cert"
        ) from error
    return grpc.ssl_server_credentials([pair])


def _try_binding(address: Address) -> None:
    """Raise the system's own error, which gRPC would bury in its log."""
    for family, kind, _, _, where in socket.getaddrinfo(*address, type=socket.SOCK_STREAM):
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(where)
