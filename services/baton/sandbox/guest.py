"""The program inside the sandbox's process: confine itself, run the code, write a report.

It runs as a script, with only the standard library, and imports little because every run pays for
it. Any failure to confine is an exception before the code is even compiled. The report is written
last, so a run that ends in any other way leaves none: a line of JSON, then `output` as JSON.
"""

import ast
import builtins
import ctypes
import errno
import json
import os
import resource
import struct
import sys
import types

_FILENAME = "<code>"

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 1, 22, 38
_SIGKILL, _SECCOMP_MODE_FILTER, _CAPABILITY_VERSION_3 = 9, 2, 0x20080522
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446

_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = 2, 4, 8, 16, 32
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_CHANGE_DIR = _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER
_ACCESS = {
    "list": _READ_DIR,
    "read": _READ_FILE,
    "write": _READ_FILE | _WRITE_FILE | _TRUNCATE,
    "own": _READ_FILE | _WRITE_FILE | _TRUNCATE | _READ_DIR | _CHANGE_DIR,
}

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    # These functions are variadic, so integers must be passed at full width.
    widened = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}({arguments[0]!r}): {os.strerror(number)}")
    return result


def _restrict_files(paths: dict[str, str]) -> None:
    version = _call("syscall", _LANDLOCK_CREATE_RULESET, 0, 0, 1)
    known = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    ruleset = _call("syscall", _LANDLOCK_CREATE_RULESET, struct.pack("=Q", known), 8, 0)
    for path, access in paths.items():
        try:
            target = os.open(path, os.O_PATH)
        except FileNotFoundError:
            continue
        rule = struct.pack("=Qi", _ACCESS[access] & known, target)
        _call("syscall", _LANDLOCK_ADD_RULE, ruleset, 1, rule, 0)
        os.close(target)
    _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _confine(parent: int, rlimits: dict[str, int], paths: dict[str, str], seccomp: str) -> None:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _restrict_files(paths)
    for name, limit in rlimits.items():
        _, ceiling = resource.getrlimit(getattr(resource, name))
        lowest = limit if ceiling == resource.RLIM_INFINITY else min(limit, ceiling)
        resource.setrlimit(getattr(resource, name), (lowest, lowest))
    # Without capabilities, not even root can raise those limits again.
    _call("capset", struct.pack("=Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
    _call("prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        sys.exit("the service has already gone")
    program = bytes.fromhex(seccomp)
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0)


def _evaluate(code: str, names: dict[str, object]) -> str | None:
    """Run the code, and give the repr of its trailing expression."""
    module = ast.parse(code, _FILENAME)
    last = module.body[-1] if module.body else None
    if not isinstance(last, ast.Expr):
        exec(compile(module, _FILENAME, "exec"), names)
        return None
    module.body.pop()
    exec(compile(module, _FILENAME, "exec"), names)
    value = eval(compile(ast.Expression(last.value), _FILENAME, "eval"), names)
    return None if value is None else repr(value)


def _explain(error: BaseException, code: str) -> str:
    """The innermost lines of the code that led to the error, then the error."""
    import traceback

    source = code.split("\n")
    places = []
    for frame in traceback.extract_tb(error.__traceback__):
        where = f"line {frame.lineno}" + ("" if frame.name == "<module>" else f", in {frame.name}")
        if frame.filename == _FILENAME and frame.lineno:
            lines = source[frame.lineno - 1 : frame.end_lineno][:4]
            places.append(f"{where}: {' '.join(line.strip() for line in lines)[:300]}")
        elif frame.filename == "<string>":
            places.append(f"{where} (of text given to exec)")
        elif frame.filename == "<dynamic-code>":  # As cloudpickle renames it.
            places.append(f"{where} (of an earlier call)")
    if isinstance(error, SystemExit):
        what = "the code called exit() before it finished; let it run to its end"
    else:
        what = "".join(traceback.format_exception_only(error)).strip()
    if isinstance(error, ModuleNotFoundError):
        what += ". There is only the standard library, so write the code without that import."
    return "\n".join([*list(dict.fromkeys(places))[-5:], what])


def _limit_behind(error: BaseException) -> str | None:
    if isinstance(error, MemoryError):
        return "memory"
    return "scratch" if isinstance(error, OSError) and error.errno == errno.EFBIG else None


def _run(
    code: str, names: dict[str, object], variables: dict[str, object]
) -> tuple[dict[str, str | None], bytes]:
    has_earlier_output = "output" in names
    names.update(variables)
    try:
        report = {"last_value": _evaluate(code, names)}
    except BaseException as error:  # noqa: BLE001 - the edge of the process
        names.clear()  # After a MemoryError, the explanation needs room.
        return {"error": _explain(error, code), "limit": _limit_behind(error)}, b""
    if "output" not in names or (has_earlier_output and "output" not in code):
        return report, b""
    try:
        text = json.dumps(
            names["output"], ensure_ascii=False, allow_nan=False, separators=(",", ":")
        )
        return report, text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        if "output" in variables:  # A check was given it, and may reuse the name as it likes.
            return report, b""
        return {"error": f"`output` must be JSON data, such as text, lists and dicts: {error}"}, b""


def _load(modules: dict[str, str]) -> types.ModuleType | None:
    """Import those files, which cannot be read once it is confined, and give the last."""
    module = None
    for name, path in modules.items():
        from importlib.machinery import SourceFileLoader

        module = sys.modules[name] = types.ModuleType(name)
        SourceFileLoader(name, path).exec_module(module)
    return module


def _main() -> None:
    request = json.loads(sys.stdin.buffer.read())
    keeper = _load(request.get("modules", {}))
    _confine(**request["confinement"])
    os.environ.clear()
    os.environ["TMPDIR"] = os.environ["HOME"] = request["scratch"]
    vars(builtins).update(exit=sys.exit, quit=sys.exit)
    del sys.argv[1:]
    # By line, so that what was printed before a kill is not lost.
    sys.stdout = sys.stderr = printed = open(  # noqa: SIM115
        1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )
    # A real module, because dataclasses and pickle look classes up through it.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    workspace = keeper and keeper.Workspace(main, request["code"], **request["workspace"])
    report, output = _run(request["code"], vars(main), request["variables"])
    if workspace and report.get("error"):
        report["error"] = workspace.explained(report["error"])
    elif workspace:
        workspace.save()
    if not printed.closed:
        printed.flush()
    # Clipped to fit the limit on a file's size. One byte too many shows that `output` was.
    report = {key: text and text[: request["max_text_chars"]] for key, text in report.items()}
    with os.fdopen(request["report_fd"], "wb") as file:
        file.write(json.dumps(report).encode() + b"\n" + output[: request["max_output_bytes"] + 1])
    os._exit(0)  # Threads and exit handlers that the code left behind get no turn.


if __name__ == "__main__":
    _main()
