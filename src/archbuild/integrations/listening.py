"""Listens to a build's output as it passes, so that a failed compile can be explained."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

_KEPT_BYTES = 8 * 2**20


@contextmanager
def explaining_failures(sources: Iterable[str] = ()) -> Iterator[None]:
    heard = (bytearray(), bytearray())
    try:
        with ExitStack() as stack:
            for descriptor, kept in enumerate(heard, 1):
                stack.enter_context(_copied(descriptor, kept))
            yield
    except (Exception, SystemExit):
        from archbuild.probing.rejections import explain

        for line in explain(b"\n".join(heard).decode(errors="replace"), sources):
            print(f"archbuild: {line}", file=sys.stderr, flush=True)
        raise


@contextmanager
def _copied(descriptor: int, kept: bytearray) -> Iterator[None]:
    _flush()
    real = os.dup(descriptor)
    source, sink = _channel_like(real)
    onward = os.dup(real)  # The thread's own, since it may outlive this block.

    def copy() -> None:
        # A terminal's end gives an error where a pipe's gives no data.
        with suppress(OSError), open(source, "rb", 0) as reader, open(onward, "wb") as writer:
            while chunk := reader.read(2**16):
                if len(kept) > 2 * _KEPT_BYTES:
                    del kept[:_KEPT_BYTES]
                kept.extend(chunk)
                writer.write(chunk)
                writer.flush()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    os.dup2(sink, descriptor)
    os.close(sink)
    try:
        yield
    finally:
        _flush()
        os.dup2(real, descriptor)
        os.close(real)
        # A server that a compile cache started may hold the channel open for good.
        thread.join(timeout=2)


def _channel_like(descriptor: int) -> tuple[int, int]:
    """ninja draws its progress line only on a terminal."""
    if sys.platform == "win32" or not os.isatty(descriptor):
        return os.pipe()
    import fcntl
    import termios
    import tty

    source, sink = os.openpty()
    tty.setraw(sink)
    fcntl.ioctl(sink, termios.TIOCSWINSZ, fcntl.ioctl(descriptor, termios.TIOCGWINSZ, bytes(8)))
    return source, sink


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
