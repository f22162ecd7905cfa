"""The network interface through which gloo reaches the other nodes.

Gloo listens on the address that the host name resolves to. On many systems /etc/hosts makes that a
loopback address, which no other node can reach.
"""

import os
import socket
from ipaddress import ip_address

import psutil
from torch.distributed import Store

INTERFACE_VARIABLE = "GLOO_SOCKET_IFNAME"


def choose_gloo_interface(store: Store, rank: int, size: int) -> None:
    """If this host's name is of no use, point gloo at the interface that leads to rank 0's node.

    Every rank must call this. Rank 0's node may resolve its own name to loopback too, so the ranks
    tell each other which address they have for it.
    """
    store.set(f"first-node/{rank}", _reachable_address(os.environ["MASTER_ADDR"]))
    addresses = store.multi_get([f"first-node/{each}" for each in range(size)])
    first_node = next(filter(None, addresses), b"").decode()
    needs_choice = not (
        INTERFACE_VARIABLE in os.environ or _reachable_address(socket.gethostname())
    )
    if first_node and needs_choice:
        own = _source_address(first_node)
        for name, interface in psutil.net_if_addrs().items():
            if any(entry.address == own for entry in interface):
                os.environ[INTERFACE_VARIABLE] = name


def _reachable_address(host: str) -> str:
    """The host's address, IPv4 if it has one, or '' if it is unknown or resolves to loopback."""
    try:
        entries = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return ""
    addresses = [str(entry[4][0]) for entry in sorted(entries, key=lambda entry: entry[0])]
    return "" if any(ip_address(each).is_loopback for each in addresses) else addresses[0]


def _source_address(destination: str) -> str:
    """This node's address on the route to the destination. Connecting over UDP sends nothing."""
    family = socket.AF_INET6 if ":" in destination else socket.AF_INET
    with socket.socket(family, socket.SOCK_DGRAM) as route:
        route.connect((destination, int(os.environ["MASTER_PORT"])))
        return route.getsockname()[0]
