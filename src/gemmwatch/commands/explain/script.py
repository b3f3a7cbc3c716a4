"""Put a repro script together from the worker's transcripts of its calls."""

import ast
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from gemmwatch.checks.transcript import SAME, Transcript
from gemmwatch.records.record import Claim
from gemmwatch.words import Word

WRONG = "WRONG:"
"""Starts the line with which a script reports a wrong result, as against an error of its own."""
SIGNAL = "killed by signal"


class Loop(Word):
    """What a script does for each call."""

    FRESH = "makes new tensors"
    REPEATED = "takes the same tensors"
    ALTERNATING = "makes new tensors, after a call on other values"
    UPDATED = "updates the tensors in place, after a call on other values"
    POISONED = "makes new tensors, with memory that is NaN when it is handed out"


@dataclass(frozen=True)
class Plan:
    output: str
    """The output or input that is wrong. Without one, the call only has to return."""
    claim: Claim = Claim.VALUES
    loop: Loop = Loop.FRESH
    calls: int = 20
    glibc_heap: bool = False
    """Whether tensors come from glibc's malloc."""
    processes: int = 0
    """How many children make the calls, so that a signal gives exit 1; with 0, the script does."""
    hang_seconds: int = 0


def write(plan: Plan, steps: Sequence[Transcript]) -> str:
    """The script without its docstring. The last step is the one that is judged."""
    *causes, last = steps
    earlier = [line for step in causes for line in (*step.upload, *step.call)]
    before, each = {
        Loop.FRESH: ([], earlier + last.upload),
        Loop.REPEATED: (earlier + last.upload, []),
        Loop.ALTERNATING: ([], earlier + last.upload_other + last.call + last.upload),
        Loop.UPDATED: ([], earlier + last.upload_other + last.call + last.update),
        Loop.POISONED: ([], earlier + last.upload + ([] if plan.glibc_heap else last.poison)),
    }[plan.loop]
    if plan.loop is Loop.POISONED and plan.glibc_heap:
        before = ["ctypes.CDLL(None).mallopt(-6, 0x100)  # glibc's M_PERTURB: new memory is NaN"]
    if plan.hang_seconds:
        each = [f"faulthandler.dump_traceback_later({plan.hang_seconds}, exit=True)", *each]
    judged = last.expect if plan.claim is Claim.VALUES else []
    loop = [f"for call in range({plan.calls}):", *_indented(each + _judged_call(plan, last))]
    start = dict.fromkeys(line for step in steps for line in step.start)
    main = [*start, *judged, *before, *loop, 'print("right")']
    if last.strictly:
        main = ["def main():", *_indented(main), "", f"{last.strictly}()"]
    body = "\n".join([*_supervision(plan, max(step.ranks for step in steps)), *main])
    return _with_definitions(body, steps)


def with_docstring(script: str, summary: str) -> str:
    return "\n".join(textwrap.wrap(f'"""{summary}"""', 100)) + f"\n{script}"


def _judged_call(plan: Plan, step: Transcript) -> list[str]:
    name = plan.output
    if not name:
        return [*step.call, f"{step.got}  # waits for the device"]
    if plan.claim is Claim.FORM:
        problem = f"{WRONG} {name} is missing, or has the wrong shape or dtype"
        return [*step.call, f"if not ({step.form}):", f'    sys.exit("{problem}")']
    lines, right = step.call, step.right
    if plan.claim is Claim.UNCHANGED:
        lines = [f"want = {step.got}", *step.call]
    elif plan.claim is Claim.KEPT:
        later = [*step.upload_other, *step.call]
        lines = [*step.call, f"kept, want = {name}, {step.got}", *later, f"{name} = kept"]
        right = SAME
    return [
        *lines,
        f"got = {step.got}",
        f"if (wrong := ~({right})).any():",
        f'    sys.exit(f"{WRONG} in call {{call}}, {{wrong.sum()}} of {{wrong.size}} values of "',
        f'             f"{name}: {{got[wrong][:3]}}, wanted {{want[wrong][:3]}}")',
    ]


def _supervision(plan: Plan, ranks: int) -> list[str]:
    if not plan.processes and ranks == 1:
        return []
    torchrun = f'"-m", "torch.distributed.run", "--standalone", "--nproc_per_node={ranks}", '
    child = f'subprocess.call([sys.executable, {torchrun if ranks > 1 else ""}__file__, "child"])'
    if plan.processes > 1:
        child = f"next(filter(None, ({child} for _ in range({plan.processes}))), 0)"
    return [
        'if "child" not in sys.argv:  # so that a crash gives exit 1 too',
        f"    status = {child}",
        f'    sys.exit(f"{SIGNAL} {{-status}}" if status < 0 else min(status, 1))',
    ]


def _with_definitions(body: str, steps: Sequence[Transcript]) -> str:
    """Only the functions and imports that the script uses are kept."""
    unused = {name: text for step in steps for name, text in step.definitions.items()}
    text, names = body, _names(body)
    while needed := [name for name in unused if name in names]:
        quoted = "\n\n".join(map(unused.pop, needed))
        text, names = f"{quoted}\n\n{text}", names | _names(quoted)
    imports = {f"import {name}" for name in ("ctypes", "faulthandler", "subprocess", "sys")}
    imports.update(line for step in steps for line in step.imports)
    used = {line for line in imports if line.split()[-1] in names}
    standard = sorted(name for name in sys.stdlib_module_names if f"import {name}" in used)
    others = sorted(used - {f"import {name}" for name in standard})
    lines = [f"import {', '.join(standard)}", *others] if standard else others
    return "\n".join([*lines, "", text, ""])


def _names(text: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
