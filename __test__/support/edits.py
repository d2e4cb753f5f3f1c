"""edits.py SEED COUNT: makes that many random changes in the current folder."""
import os
import random
import shutil
import sys

random.seed(sys.argv[1])
NAMES = [b"a", b"b", b"a.txt", b"with space", b'quo"te\\', b"tab\tline\n", "é日本".encode(), b"not-utf8-\xff", b"-dash"]
LINES = [b"one\n", b"two\r\n", b"\n", b"lone\rreturn\n", b"-- dashes\n", b"\\ backslash\n", b"caf\xe9\n"]


def remove(path):
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.remove(path)


def text(count):
    return [random.choice(LINES + [b"%d\n" % random.randrange(1000)] * 7) for _ in range(count)]


def write(path, content):
    remove(path)
    with open(path, "wb") as file:
        file.write(content)


for _ in range(int(sys.argv[2])):
    walk = sorted(os.walk(b"."))
    folder = random.choice(walk)[0]
    path = os.path.join(folder, random.choice(NAMES))
    files = sorted(it for top, _, names in walk for name in names if not os.path.islink(it := os.path.join(top, name)))
    old = random.choice(files) if files else None
    action = random.choice(["text", "text", "binary", "empty", "folder", "folder", "link", "remove", "edit", "edit", "edit", "mode", "rename"])
    if action == "text":
        write(path, b"".join(text(random.randrange(80))) + random.choice([b"", b"no end"]))
    elif action in ("binary", "empty"):
        write(path, b"\0" + random.randbytes(random.choice([1, 50, 3000, 1_200_000])) if action == "binary" else b"")
    elif action == "folder" and not os.path.isdir(path):
        remove(path)
        os.mkdir(path)
    elif action == "link":
        remove(path)
        # None is a loop, which git cannot replace with a folder.
        os.symlink(random.choice([b"c", b"./c//d", b"/etc/passwd", b"long/" * 30]), path)
    elif action == "remove":
        remove(path)
    elif action == "edit" and old:
        with open(old, "r+b") as file:
            lines = file.readlines()
            for _ in range(3):
                at = random.randrange(len(lines) + 1)
                lines[at : at + random.randrange(3)] = text(random.randrange(3))
            file.seek(0)
            file.writelines(lines)
            file.truncate()
    elif action == "mode" and old:
        os.chmod(old, random.choice([0o644, 0o755, 0o600, 0o700]))
    elif action == "rename" and old and not os.path.lexists(path):
        os.rename(old, path)
