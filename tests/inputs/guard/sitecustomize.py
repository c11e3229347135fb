"""With this folder on PYTHONPATH, every Python process records and blocks its attempts to use the network."""

import os
import socket
import sys

LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo")
SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")


def guard(event, arguments):
    if event in LOOK_UPS or (event in SENDS and arguments[0].family != socket.AF_UNIX):
        # Recorded too, since a library that calls home swallows the error.
        with open(os.environ["NETWORK_ATTEMPTS"], "a") as log:  # noqa: PTH123
            print(event, arguments, file=log)
        raise PermissionError("the tests allow no network")


sys.addaudithook(guard)
