"""Addresses to listen on."""

import errno
import ipaddress
import re
import socket
from dataclasses import dataclass
from typing import Self


class ListenError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read `host:port`. With no host, as in `:8086`, it is every interface."""
        pattern = r"(?:\[([0-9A-Fa-f:.]{1,45})\]|([-\w.]{0,253})):([0-9]{1,5})"
        match = re.fullmatch(pattern, str(text).strip(), re.ASCII)
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not an address; write it like 127.0.0.1:8086")
        return cls(match[1] or match[2] or "0.0.0.0", int(match[3]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host.lower() == "localhost"

    def check_free(self) -> None:
        """gRPC is content to bind one of a name's addresses, leaving the rest to a stranger."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise self.error(error) from None
        failures = []
        for family, _, _, _, address in found:
            try:
                socket.create_server(address, family=family).close()
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise self.error("the port is already in use") from None
                failures.append(error)
        if len(failures) == len(found):
            raise self.error(failures[0])

    def error(self, cause: object) -> ListenError:
        return ListenError(f"cannot listen on {self}: {cause}")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
