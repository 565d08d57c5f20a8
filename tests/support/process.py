import os
import shutil
import subprocess

import pytest


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        verdict = pytest.fail if os.environ.get("SCALEBRIDGE_TEST_REQUIRE_TOOLS") else pytest.skip
        verdict(f"{', '.join(missing)} not on PATH; docs/contributing.md says how to get them")


class Process:
    """A child whose output goes to a file."""

    def __init__(self, command, log_path, env=None):
        self.command = [str(part) for part in command]
        self.log_path = log_path
        self.env = env
        self.popen = None

    def start(self):
        with self.log_path.open("ab") as log:
            self._offset = log.tell()
            self.popen = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.env
            )
        return self

    def kill(self):
        if self.popen:
            self.popen.kill()
            self.popen.wait()

    def output(self, latest_run=False):
        return self.log_path.read_bytes()[self._offset if latest_run else 0 :].decode()

    def tail(self):
        return f"--- {self.log_path}\n{self.output()[-4000:]}"

    def check_running(self):
        assert self.popen.poll() is None, f"exited with {self.popen.returncode}\n{self.tail()}"
        return True
