"""terminal.py ENDING COMMAND...: runs a shell session on a terminal, ends it, and reports on both."""
import fcntl
import json
import os
import signal
import struct
import subprocess
import sys
import termios

ending, command = sys.argv[1], sys.argv[2:]
master, slave = os.openpty()
screen = b""


def resize(rows, cols):
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))


def expect(text):
    global screen
    while text not in screen:
        screen += os.read(master, 4096)
    screen = screen.partition(text)[2]


def take_terminal():
    os.setsid()
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


signal.signal(signal.SIGALRM, lambda _, frame: sys.exit(print(json.dumps({"stuckIn": frame.f_code.co_name, "screen": repr(screen)}))))
signal.alarm(200)
resize(30, 100)
before = termios.tcgetattr(slave)
child = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, preexec_fn=take_terminal)
expect(b"$ ")
was_raw = not termios.tcgetattr(slave)[3] & termios.ICANON
# The program to interrupt prints the line itself: a Ctrl-C that comes while the shell starts it can be lost.
os.write(master, b"echo $(id -u) $(stty size) | cat - /dev/tty\n")
expect(b"1000 30 100")
resize(40, 120)
os.write(master, b"\x03")
expect(b"^C")
expect(b"$ ")
os.write(master, b"until [ \"$(stty size)\" = '40 120' ]; do sleep 1; done; echo $((6 * 7))!\n")
expect(b"42!")
if ending == "exit":
    os.write(master, b"sleep 600 & exit 7\n")
elif ending == "escape":
    os.write(master, b"\x1d")
elif ending == "escape-in-outage":
    print("ready", file=sys.stderr, flush=True)
    sys.stdin.readline()
    os.write(master, b"unsent\x1d")
    expect(b"may not have reached")
elif ending == "term":
    child.terminate()
else:
    print("ready", file=sys.stderr, flush=True)
expect(b"\x1b[?25h")
print(json.dumps({"code": child.wait(), "wasRaw": was_raw, "isRestored": termios.tcgetattr(slave) == before}))
