import socket

from lookonce.server.network import create_listener


def test_connections_inherit_tcp_nodelay():
    with create_listener("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
    with connection:
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
