"""Pseudo-terminals."""

import os
import pty
import signal
import termios
import tty

from support import fails, wait


def read_exactly(fd, count):
    data = b""
    while len(data) < count:
        data += os.read(fd, count - len(data))
    return data


def check_lines_are_edited_and_echoed():
    master, slave = os.openpty()
    assert os.ttyname(slave).startswith("/dev/pts/")
    os.write(master, b"ax\x7fb\rend\x04\x04")
    assert [os.read(slave, 99) for _ in range(3)] == [b"ab\n", b"end", b""]
    assert read_exactly(master, 11) == b"ax\b \bb\r\nend"
    os.write(slave, b"out\n")
    os.close(slave)
    assert read_exactly(master, 5) == b"out\r\n"
    with fails("EIO"):
        os.read(master, 1)


def check_a_raw_terminal_passes_every_byte():
    master, slave = os.openpty()
    tty.setraw(slave)
    termios.tcsetwinsize(master, (24, 80))
    assert os.get_terminal_size(slave) == (80, 24)
    for source, sink in ((master, slave), (slave, master)):
        os.write(source, bytes(range(256)))
        assert read_exactly(sink, 256) == bytes(range(256))
    os.close(master)
    assert os.read(slave, 1) == b""


def check_a_terminal_interrupts_and_hangs_up_on_its_session():
    for end, number in (
        (lambda fd: os.write(fd, b"\x03"), signal.SIGINT),
        (os.close, signal.SIGHUP),
    ):
        child, master = pty.fork()
        if not child:
            try:
                signal.signal(number, signal.SIG_DFL)
                os.write(os.open("/dev/tty", os.O_WRONLY), b"ready")
                signal.pause()
            finally:
                os._exit(1)
        assert read_exactly(master, 5) == b"ready"
        end(master)
        assert wait(child) == -number
