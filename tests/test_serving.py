import socket

from seamline.serving import ListenConfig


def test_a_client_that_connects_before_serving_begins_gets_small_writes_at_once():
    with ListenConfig(port=0).listen("server") as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
