"""Runs a program in this Python under bubblewrap, with one folder and no network."""

import asyncio
import importlib.util
import json
import os
import shutil
import stat
import sys
import time
from contextlib import suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from journeyman.errors import ToolError, UsageError
from journeyman.home import home
from journeyman.messages import Media
from journeyman.threads import in_thread
from journeyman.tools.sandbox.limits import SILENT, Caps, check_length, failure

MAX_PROCESSES, MAX_NEW_BYTES, MAX_NEW_FILES = 64, 1 << 30, 10_000
MAX_PICTURES, MAX_PICTURE_BYTES, MAX_KEPT = 8, 3 << 20, 1000
_INSIDE = "/work-folder"  # a name that hides no folder which Python might be installed in
_FONTS = ".matplotlib"  # its list of fonts takes seconds to make
_PICTURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", "/etc/fonts"]
_ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": "/tmp",
    "MPLCONFIGDIR": f"{_INSIDE}/{_FONTS}",
    "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1",  # each thread reserves memory that counts against the limit
    "OPENBLAS_NUM_THREADS": "1",
}
Listing = dict[str, tuple[int, int]]  # the size and time of each file


class Jail:
    def __init__(self, folder: str | PathLike[str], caps: Caps, overwrite: bool) -> None:
        self.folder, self._caps = Path(folder).expanduser().resolve(), caps
        bwrap, prlimit = shutil.which("bwrap"), shutil.which("prlimit", path="/usr/bin:/bin")
        if not (bwrap and prlimit):
            raise UsageError(
                "Full CPython needs Linux with bubblewrap and prlimit "
                "(apt install bubblewrap util-linux). Elsewhere, use run_python as it is."
            )
        for place in (Path.cwd(), Path.home(), home(), *map(Path, [sys.prefix, *sys.path])):
            if place.resolve().is_relative_to(self.folder):
                raise UsageError(
                    f"{self.folder} cannot be the work folder: programs could change {place}, "
                    "which holds your own code or data. Give them a new folder, such as 'work'."
                )
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"{folder} cannot be the work folder: {error.strerror}.") from None
        self._bwrap, self._prlimit, self._overwrite = bwrap, prlimit, overwrite
        wanted = ("numpy", "pandas", "matplotlib", "scipy", "sklearn", "sympy", "openpyxl")
        packages = ", ".join(filter(importlib.util.find_spec, wanted)) or "the standard library"
        self.about = (
            f"It has {packages}, but no network. Files in the current folder do last. "
            "Charts that it draws or saves as PNG are shown to you."
        )
        if not overwrite:
            self.about += " Files and folders that exist are read-only, so save under a new name."

    def _arguments(self) -> list[str]:
        roots = {sys.prefix, sys.base_prefix, str(Path(sys.executable).resolve().parent.parent)}
        if os.path.islink(sys.executable):  # the link may lead through another, as uv's do
            roots.add(
                str(Path(sys.executable).parent / Path(sys.executable).readlink().parent / "..")
            )
        parts = ("bin", "lib", "lib64", "pyvenv.cfg")
        python = [os.path.normpath(f"{root}/{part}") for root in sorted(roots) for part in parts]
        scratch = ["--size", str(self._caps.memory // 4), "--tmpfs"]
        return [
            *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
            *("--die-with-parent", "--new-session", "--hostname", "sandbox"),
            *("--proc", "/proc", "--dev", "/dev", *scratch, "/tmp", *scratch, "/dev/shm"),
            *(word for path in [*_SYSTEM, *python] for word in ("--ro-bind-try", path, path)),
            *("--bind", str(self.folder), _INSIDE, "--chdir", _INSIDE),
            *(word for a in self._kept() for word in ("--ro-bind", a.path, f"{_INSIDE}/{a.name}")),
            *("--remount-ro", "/proc", "--remount-ro", "/dev", "--remount-ro", "/"),
            *(self._prlimit, f"--data={self._caps.memory}", f"--fsize={MAX_NEW_BYTES}", "--core=0"),
            f"--nproc={MAX_PROCESSES * 4}",
            *(sys.executable, "-I", "-B", "-u", "-X", "utf8", "-c"),
            Path(__file__).with_name("guest.py").read_text("utf-8"),
        ]

    def _kept(self) -> list[os.DirEntry[str]]:
        """What programs may only read. To mount a link would bring its target within reach."""
        entries = () if self._overwrite else os.scandir(self.folder)
        kept = [one for one in entries if not one.is_symlink() and one.name != _FONTS]
        if len(kept) > MAX_KEPT:
            raise ToolError(
                f"Nothing ran: the work folder holds more than {MAX_KEPT:,} names. The user can "
                "move files into folders within it."
            )
        return kept

    async def run_python(self, code: str) -> list[str | Media] | str:
        """What the program printed, the names of the files that it wrote, and its pictures."""
        import fcntl

        check_length(code)
        folder = os.open(self.folder, os.O_RDONLY)
        try:  # another program could swap a file for a link as it is mounted, or mix in its charts
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                await asyncio.sleep(0.05)
            return await self._run(code)
        finally:
            os.close(folder)

    async def _run(self, code: str) -> list[str | Media] | str:
        before, arguments = await in_thread(self._listing), await in_thread(self._arguments)
        with TemporaryFile() as source, TemporaryFile() as output, TemporaryFile() as report:
            source.write(code.encode(errors="replace"))
            source.seek(0)
            process = await asyncio.create_subprocess_exec(
                *(self._bwrap, "--json-status-fd", str(report.fileno()), *arguments),
                stdin=source,
                stdout=output,
                stderr=output,
                pass_fds=[report.fileno()],
                env=_ENVIRONMENT,
            )
            ended = asyncio.ensure_future(process.wait())
            deadline, cause = time.monotonic() + self._caps.seconds, None
            try:
                while not cause and (await asyncio.wait([ended], timeout=0.1))[1]:
                    cause = await in_thread(self._excess, output, report, before, deadline)
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
                await ended
            data = os.pread(output.fileno(), int(self._caps.output_chars) * 4 + 1, 0)
            printed, has_run = data.decode(errors="replace"), "exit-code" in _status(report)
        if len(printed) > self._caps.output_chars:
            cause = self._caps.too_wordy
        elif not cause and not has_run:
            raise ToolError(f"The sandbox cannot start here, so nothing ran: {printed[:500]}")
        elif not cause and process.returncode:
            is_hungry = "MemoryError" in printed.rstrip().rpartition("\n")[2]
            failed = f"The program failed with exit status {process.returncode}."
            cause = self._caps.too_hungry if is_hungry else failed
        names, pictures = await in_thread(self._written, before)
        more = f" and {len(names) - 30} more" if names[30:] else ""
        files = f"Files written: {', '.join(names[:30])}{more}" if names else ""
        if cause:
            raise failure(f"{cause} {files}", printed)
        text = "\n".join(filter(None, [printed.removesuffix("\n"), files])) or SILENT
        return [text, *pictures] if pictures else text

    def _excess(
        self, output: IO[bytes], report: IO[bytes], before: Listing, deadline: float
    ) -> str | None:
        """Why the program must stop now. The system's own limits hold for one process each."""
        if time.monotonic() > deadline:
            return self._caps.too_slow
        if os.fstat(output.fileno()).st_size > self._caps.output_chars * 4:
            return self._caps.too_wordy
        sizes = _processes(_status(report).get("child-pid"))
        if len(sizes) > MAX_PROCESSES:
            return f"The program was stopped: it started more than {MAX_PROCESSES} processes."
        if sum(sizes) > self._caps.memory:
            return self._caps.too_hungry
        now = self._listing()
        grown = sum(size for size, _ in now.values()) - sum(size for size, _ in before.values())
        if grown > MAX_NEW_BYTES or len(now) - len(before) > MAX_NEW_FILES:
            most = f"{MAX_NEW_BYTES >> 20} MB or {MAX_NEW_FILES:,} files"
            return f"The program was stopped: it wrote more than {most}."
        return None

    def _listing(self) -> Listing:
        found = {}
        for folder, _, names in os.walk(self.folder):
            for path in (os.path.join(folder, name) for name in names):
                with suppress(OSError):
                    info = os.lstat(path)
                    found[path] = info.st_size, info.st_mtime_ns
        return found

    def _written(self, before: Listing) -> tuple[list[str], list[Media]]:
        names, pictures = [], list[Media]()
        for path, facts in sorted(self._listing().items()):
            name = os.path.relpath(path, self.folder)
            if before.get(path) != facts and name[0] != "." and "__pycache__" not in name:
                names.append(name)
                if len(pictures) < MAX_PICTURES and (picture := self._picture(path, name)):
                    pictures.append(picture)
        return names, pictures

    def _picture(self, path: str, name: str) -> Media | None:
        """A program can leave a link to any file of ours, or a pipe that never ends."""
        with (
            suppress(OSError),
            open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file,
        ):
            info = os.fstat(file.fileno())
            is_inside = os.readlink(f"/proc/self/fd/{file.fileno()}") == path
            if is_inside and stat.S_ISREG(info.st_mode) and info.st_size <= MAX_PICTURE_BYTES:
                for start, kind in _PICTURES.items():
                    if file.peek(8).startswith(start):
                        return Media(kind, file.read(MAX_PICTURE_BYTES), name)
        return None


def _status(report: IO[bytes]) -> dict[str, int]:
    """What bubblewrap has said so far: its child's id and, if the program began, how it ended."""
    lines = os.pread(report.fileno(), 4096, 0).split(b"\n")[:-1]
    return {name: value for line in lines for name, value in json.loads(line).items()}


def _processes(first: int | None) -> list[int]:
    """The memory of each process in the sandbox, with shared pages counted once."""
    sizes, inside = [], Path(f"/proc/{first}/root/proc")
    with suppress(OSError):
        if inside.samefile("/proc"):  # the sandbox is still being set up
            return []
        for process in inside.glob("[0-9]*"):
            with suppress(OSError, IndexError):
                kilobytes = (process / "smaps_rollup").read_text().split("\nPss:")[1].split()[0]
                sizes.append(int(kilobytes) << 10)
    return sizes
