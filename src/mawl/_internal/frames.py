"""What the stack says of the running code. Python has no hook for a generator's pause or a loop's turn."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = {"__enter__", "__aenter__", "enter_context", "enter_async_context"}
# These stop a generator at its `yield` in order to run other code inside its `with` blocks.
_FIXTURE_RUNNERS = {
    "_pytest",
    "aiohttp",
    "behave",
    "dependency_injector",
    "dishka",
    "litestar",
    "pluggy",
    "pytest_asyncio",
    "pytest_trio",
}
_THREAD_RUNNERS = {"anyio._backends._asyncio", "concurrent.futures.thread", "trio._threads"}
_SCHEDULERS = {"anyio", "asyncio", "concurrent", "gevent", "multiprocessing", "threading", "trio", "uvloop"}
_RUNNING = {"_run", "run", "unrolled_run", "worker", "worker_fn"}  # what they call a task or a job from
_NO_FRAMEWORKS = {"mawl.gate.decorators", "mawl.gate.threads"}  # any code may come through these
_NO_NEXT = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD"}
_AWAITING = {"EXTENDED_ARG", "LOAD_CONST", "PUSH_NULL", "RESUME", "SEND", "YIELD_VALUE"}


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame, and then its callers."""
    while frame:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def block_owner(frame: FrameType) -> FrameType:
    """The frame that runs the body of a `with` block, looking through the context managers around it."""
    while frame.f_back and (
        frame.f_code.co_name in _ENTERING
        or ((driver := _driver(frame)) and driver.f_code.co_name in _ENTERING)
    ):
        frame = frame.f_back
    return frame


def yields_to_consumer(frame: FrameType) -> bool:
    """Whether this is a generator's frame, and the code that runs between its items is none of its own."""
    driver = _driver(frame)
    is_fixture = driver and (
        _package_of(driver) in _FIXTURE_RUNNERS or module_of(driver) == "anyio.pytest_plugin"
    )
    return bool(frame.f_code.co_flags & _GENERATOR) and not is_fixture


def _driver(frame: FrameType) -> FrameType | None:
    """The frame that takes a generator's items, past any `yield from`."""
    if not frame.f_code.co_flags & _GENERATOR:
        return None
    callers = stack(frame.f_back)
    return next((one for one in callers if _paused_by(one.f_code, one.f_lasti) != "yield from"), None)


def runs_thread_jobs(frame: FrameType) -> bool:
    return module_of(frame) in _THREAD_RUNNERS


def is_mid_step(generator: FrameType) -> bool:
    """Whether a generator is running or awaiting, rather than stopped at a `yield`."""
    return generator.f_back is not None or _paused_by(generator.f_code, generator.f_lasti) == "await"


@lru_cache(1024)
def _paused_by(code: CodeType, offset: int) -> str | None:
    """Each pause is followed by a RESUME instruction, whose argument says what kind it was."""
    instructions, at = _locate(code, offset)
    for instruction in instructions[at:]:
        if instruction.opname == "RESUME":
            return (None, "yield", "yield from", "await")[(instruction.arg or 0) & 3]
        if instruction.opname not in _AWAITING:
            break
    return None


def in_worker_loop(frame: FrameType, start: CodeType | None) -> bool:
    """Whether this thread or task has come here from inside a loop, as one that serves many jobs does.

    `start` is the code that a thread's own work began in. A task's begins at its event loop.
    """
    found, in_framework = False, True
    for caller in stack(frame):
        package, code = _package_of(caller), caller.f_code
        if code is start:
            break
        if package in _SCHEDULERS:
            if start is None and code.co_name in _RUNNING:
                return found and package != "threading"  # there, the app has run one job in its context
        elif package in ("mawl", "mawl_instrumentations"):
            in_framework = in_framework and module_of(caller) not in _NO_FRAMEWORKS
        else:
            # The loops of a framework, on its way to the gate, are over the steps of one job.
            in_framework = in_framework and "-packages" in code.co_filename
            found = found or (not in_framework and _in_loop_body(code, caller.f_lasti))
    return found and start is not None


def in_loop(frame: FrameType) -> bool:
    """Whether the frame is in a loop's body, or in the line that the loop begins with."""
    return _in_loop(frame.f_code, frame.f_lasti)


@lru_cache(4096)
def _in_loop(code: CodeType, offset: int) -> bool:
    instructions, at = _locate(code, offset)
    # The compiler makes two copies of a `while` loop's condition, and only the second repeats.
    here = instructions[at].opname, instructions[at].positions
    return any(
        _repeats(code, instructions, n)
        for n, one in enumerate(instructions)
        if (one.opname, one.positions) == here
    )


@lru_cache(4096)
def _in_loop_body(code: CodeType, offset: int) -> bool:
    instructions, at = _locate(code, offset)
    while instructions[at].opname in _AWAITING:
        at -= 1
    if instructions[at].opname in ("FOR_ITER", "GET_ANEXT"):  # a stream is one job, however many its items
        at -= 2 if instructions[at - 1].opname == "EXTENDED_ARG" else 1
    return _repeats(code, instructions, at)


def _repeats(code: CodeType, instructions: list[dis.Instruction], at: int) -> bool:
    """Whether an instruction can be reached again from itself."""
    index = {instruction.offset: n for n, instruction in enumerate(instructions)}
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending, reached = [at], set[int]()
    while pending:
        one = instructions[n := pending.pop()]
        following = {index[entry.target] for entry in handlers if entry.start <= one.offset < entry.end}
        if one.opcode in dis.hasjrel:
            following.add(index[one.argval])
        if one.opname.removesuffix("_NO_INTERRUPT") not in _NO_NEXT and n + 1 < len(instructions):
            following.add(n + 1)
        pending += following - reached
        reached |= following
    return at in reached


def _locate(code: CodeType, offset: int) -> tuple[list[dis.Instruction], int]:
    instructions = list(dis.get_instructions(code))
    return instructions, sum(instruction.offset <= offset for instruction in instructions) - 1
