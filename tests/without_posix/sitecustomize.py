"""Takes from an interpreter what Windows or macOS lacks. On ``PYTHONPATH``, it reaches worker processes too."""

import builtins
import contextlib
import errno
import glob
import mmap
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import warnings

MISSING = {
    os: r"fork.*|register_at_fork|sched_.*|p(read|write)v?|readv|writev|posix_f.*|[fl]?chown|fchmod|fdatasync|sendfile"
    r"|copy_file_range|splice|memfd_create|mkfifo|f?statvfs|getloadavg|nice|killpg|setsid|O_(TMPFILE|DIRECT|NOATIME)",
    mmap: r"(MAP|MADV|PROT)_.*",
    signal: r"pthread_.*|alarm|[gs]etitimer|pause|sig(wait.*|timedwait|pending)|SIG(ALRM|BUS|HUP|PIPE|QUIT|USR.)",
}
for module, pattern in MISSING.items():
    for name in filter(re.compile(pattern).fullmatch, dir(module)):
        delattr(module, name)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pty"]))
if hasattr(os, "process_cpu_count"):
    os.process_cpu_count = os.cpu_count
tempfile.TemporaryFile = tempfile.NamedTemporaryFile
multiprocessing.set_start_method("spawn")
warnings.filterwarnings("error", category=EncodingWarning, module="ndtensor")


class WindowsSys:
    """``sys`` as ndtensor sees it. Other packages need the true platform."""

    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


def import_as_on_windows(name, globals=None, locals=None, fromlist=(), level=0, usual=builtins.__import__):
    if name == "sys" and (globals or {}).get("__name__", "").startswith("ndtensor"):
        return WindowsSys()
    return usual(name, globals, locals, fromlist, level)


def files_in_use():
    """What this process holds open or mapped, where the system tells."""
    for link in glob.glob("/proc/self/fd/*") + glob.glob("/proc/self/map_files/*"):
        with contextlib.suppress(OSError):
            yield os.readlink(link)


def refuse_files_in_use(event, arguments):
    """Windows neither renames nor removes a file that is open or mapped, nor a folder that holds one."""
    if event in ("os.rename", "os.remove"):
        for path in map(os.path.realpath, arguments[: 1 + (event == "os.rename")]):
            if path.startswith(os.getcwd()) and any(f"{each}/".startswith(f"{path}/") for each in files_in_use()):
                raise PermissionError(errno.EACCES, "Access is denied", path)


builtins.__import__ = import_as_on_windows
sys.addaudithook(refuse_files_in_use)
