"""What the live table costs: the CPU time of showing a sweep's folder on a terminal, as a share of the time."""

import argparse
import os
import pty
import sys
import threading
import time
from pathlib import Path

SECONDS = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = [file.parent for file in parser.parse_args().folder.rglob("run.json")]
    os.environ["TERM"] = "xterm"
    reader, terminal = pty.openpty()
    os.dup2(terminal, sys.stderr.fileno())
    threading.Thread(target=lambda: all(iter(lambda: os.read(reader, 2**16), b"")), daemon=True).start()
    from harness.commands.board import Board  # only now, since rich looks for a terminal once

    board = Board(lambda: paths)
    began = time.process_time()
    board.table(100)
    first = time.process_time() - began
    with board.shown(leave=False):
        time.sleep(SECONDS)
        share = (time.process_time() - began - first) / SECONDS
    print(f"{len(paths)} runs: {first:.2f} s to catch up, then {share:.2%} of one core")


if __name__ == "__main__":
    main()
