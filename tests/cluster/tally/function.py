import socket


def handler(number):
    """Tells the test of this run, and lasts until the test hangs up."""
    with socket.create_connection(("host.wallet.internal", 7000)) as test:
        test.sendall(b"%d\n" % number)
        test.recv(1)
    return number * number
