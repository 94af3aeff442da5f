import socket

import pytest

from tests import toy
from tests.bucket import free_port


def start_two(*arguments, **options):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("Gloo would connect through an address that is not loopback")
    cluster = [f"--coordinator=127.0.0.1:{free_port()}", "--num-processes=2"]
    return [toy.start(*arguments, *cluster, f"--process-id={index}", **options) for index in range(2)]
