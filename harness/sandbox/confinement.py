"""The kernel's part: Landlock decides which files can be read, and seccomp which system calls exist at all."""

import ctypes
import errno
import os
import signal
import site
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_FILES = ("/etc/ld.so.cache", "/dev/null", "/dev/urandom")
_HARMLESS_CALLS = (
    "read readv pread64 write writev close lseek getdents64 getcwd readlink readlinkat access faccessat faccessat2 "
    "fstat stat lstat newfstatat statx mmap munmap mremap mprotect brk madvise futex set_robust_list rseq "
    "rt_sigaction rt_sigprocmask rt_sigreturn sigaltstack restart_syscall alarm setitimer getrandom sched_yield "
    "sched_getaffinity clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times getrusage "
    "getpid gettid getuid geteuid getgid getegid sysinfo uname exit exit_group"
).split()
_CLONE_THREAD = 0x10000
_PR_SET_PDEATHSIG = 1
_HARMLESS_FCNTL = (1, 2, 3)  # get and set close-on-exec, get flags. F_SETOWN could aim a signal at another process


def package_folders() -> list[str]:
    """Where the standard library and installed packages are: all that a program may import from."""
    standard = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED")]
    packages = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    lib_dynload = [folder for folder in sys.path if folder.endswith("lib-dynload")]
    return [
        folder for folder in dict.fromkeys([*standard, *lib_dynload, *packages]) if folder and Path(folder).is_dir()
    ]


def confine_nursery() -> Callable[[], None]:
    """Hides the user's files from this process and its forks. Returns what a fork calls to give up the rest."""
    if sys.platform != "linux":
        raise OSError("only Linux has Landlock and seccomp")
    import pyseccomp as seccomp
    from py_landlock import AccessFs, Landlock

    calls = seccomp.SyscallFilter(seccomp.ERRNO(errno.EACCES))
    for name in _HARMLESS_CALLS:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) != -1:  # an older libseccomp lacks some names
            calls.add_rule(seccomp.ALLOW, name)
    writing = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC  # early Landlock does not cover truncation
    calls.add_rule(seccomp.ALLOW, "open", seccomp.Arg(1, seccomp.MASKED_EQ, writing, 0))
    calls.add_rule(seccomp.ALLOW, "openat", seccomp.Arg(2, seccomp.MASKED_EQ, writing, 0))
    for command in _HARMLESS_FCNTL:
        calls.add_rule(seccomp.ALLOW, "fcntl", seccomp.Arg(1, seccomp.EQ, command))
    calls.add_rule(seccomp.ALLOW, "prlimit64", seccomp.Arg(0, seccomp.EQ, 0), seccomp.Arg(2, seccomp.EQ, 0))
    calls.add_rule(seccomp.ALLOW, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, _CLONE_THREAD))
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")  # its flags cannot be inspected; libc then uses clone
    prctl = ctypes.CDLL(None).prctl

    # Not strict: older kernels lack the network and signal rules, which seccomp makes up for.
    folders = [*package_folders(), *_SYSTEM_LIBRARIES, f"{sys.base_prefix}/lib"]
    rules = Landlock(strict=False).allow_read(*filter(os.path.isdir, folders))
    rules.add_path_rule(*filter(os.path.exists, _FILES), access=AccessFs.READ_FILE).apply()

    def confine_fork() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        calls.load()

    return confine_fork
