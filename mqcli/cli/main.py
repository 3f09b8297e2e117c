"""The entry point of `mq`: process setup and signals.

Other imports are inside `main`, so that Ctrl-C during them prints no traceback.
"""

import gc
import os
import signal
import sys

_TERMINATION_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def main() -> None:
    """Configure the process, and run the command in `sys.argv`.

    A termination signal unwinds the stack, which removes temporary files, and sets the exit code
    to 128 plus its number.
    """
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        raise KeyboardInterrupt

    signal_numbers = [
        number
        for number in signal.Signals
        if number.name in _TERMINATION_SIGNALS and signal.getsignal(number) != signal.SIG_IGN
    ]
    try:
        for number in signal_numbers:
            signal.signal(number, raise_interrupt)
        _configure_process()
        run_cli(sys.argv[1:])
    except BaseException:  # an extension module turns an interrupt of its import into ImportError
        if not received_signals:
            raise
        sys.exit(128 + received_signals[0])
    finally:
        for number in signal_numbers:
            signal.signal(number, signal.SIG_DFL)
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()  # skips the garbage collection at interpreter exit


def run_cli(arguments: list[str]) -> None:
    """Run the command in `arguments`, and raise SystemExit with its exit code."""
    from mqcli.cli.app import run_app

    run_app(arguments)


def _configure_process() -> None:
    # Imports allocate many objects and no garbage; collecting takes 10% of a short command.
    gc.set_threshold(50_000)

    from mqcli.cli.stdout import configure_stdout, replace_closed_streams
    from mqcli.utils.allocator import configure_allocator

    configure_allocator()
    replace_closed_streams()
    configure_stdout()
    # A failed download gets one line from mq, not one from the hub client for each retry.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
