"""`gemmwatch drift`: why do two machines give different output?"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gemmwatch.cli import options
from gemmwatch.cli.drift_kernels import kernels
from gemmwatch.errors import CannotRun, unknown

if TYPE_CHECKING:
    from gemmwatch.commands.drift.local import ModelOptions
    from gemmwatch.oracle.formats import Dtype

drift = typer.Typer(
    help="Tell rounding from a fault when two machines give different output.",
    epilog="Exit 0: identical or a near-tie. Exit 1: a fault. Exit 2: no verdict, or bad input.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_TOKENS, _MOST_TOKENS = 128, 65_536
_MODEL = "A folder, a name on the Hugging Face hub, or the server's name for it."

Backend = Annotated[
    str | None,
    typer.Option(
        "--backend", metavar="B", help="torch-cpu, torch-mps, torch-cuda or mlx. Default: the best."
    ),
]
DtypeName = Annotated[
    str | None,
    typer.Option("--dtype", metavar="DTYPE", help="fp32, bf16 or fp16. Default: the weights' own."),
]
PromptText = Annotated[
    str | None, typer.Option("--prompt", metavar="TEXT", help="Default: one about Rome.")
]
PromptFile = Annotated[Path | None, typer.Option(metavar="FILE", help="The prompt, in UTF-8.")]
Raw = Annotated[bool, typer.Option("--raw", help="Continue the prompt, without a chat template.")]
Tokens = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, max=_MOST_TOKENS, help=f"At most. Default: {_TOKENS}."),
]


@drift.command()
def record(
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="Where the recording goes.")],
    model: Annotated[str | None, typer.Option("--model", metavar="NAME", help=_MODEL)] = None,
    follow: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Force this recording's prompt and tokens on the model."),
    ] = None,
    prompt: PromptText = None,
    prompt_file: PromptFile = None,
    raw: Raw = False,
    tokens: Tokens = None,
    backend: Backend = None,
    dtype: DtypeName = None,
    chunk: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Prefill in chunks of N. Default: 2048.")
    ] = None,
    workaround: options.Workaround = None,
    base_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="An OpenAI-compatible server. Its key, if any, is in GEMMWATCH_API_KEY.",
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.5, max=1e6, help="For the server.")
    ] = 1800,
) -> None:
    """Decode greedily, and keep the tokens and their best logits in a file."""
    from gemmwatch.commands.drift import local, storage
    from gemmwatch.commands.drift import output as report
    from gemmwatch.commands.drift.isolation import apart
    from gemmwatch.commands.drift.prompts import read_prompt

    options.require_outputs([out], follow, prompt_file, workaround)
    if follow and (prompt is not None or prompt_file or raw):
        raise CannotRun(
            "--follow brings its own prompt; leave out --prompt, --prompt-file and --raw"
        )
    if base_url is not None and (backend or chunk or workaround):
        raise CannotRun("--backend, --chunk and --workaround cannot reach into a server")
    leader = storage.load(follow) if follow else None
    name = model or (leader.model.name if leader else None)
    if not name:
        raise CannotRun("give --model, or a recording to --follow")
    asked = read_prompt(prompt, prompt_file, raw)
    if base_url is not None:
        from gemmwatch.commands.drift.server import KEY_VARIABLE, Server

        server = Server(base_url, name, _dtype(dtype), os.environ.get(KEY_VARIABLE, ""), timeout)
        made = server.follow(leader, tokens) if leader else server.decode(asked, tokens or _TOKENS)
    elif leader:
        chosen = _model_options(name, backend, dtype or leader.engine.dtype, workaround)
        made = apart(local.follow, chosen, leader, tokens, chunk or local.PREFILL)
    else:
        chosen = _model_options(name, backend, dtype, workaround)
        made = apart(local.decode, chosen, asked, tokens or _TOKENS, chunk or local.PREFILL)
    storage.save(made, out)
    wanted = min(len(leader.steps), tokens or _MOST_TOKENS) if leader else None
    print(report.recorded(made, out.name, wanted))
    raise typer.Exit(1 if len(made.steps.broken) else 0)


@drift.command()
def compare(
    a: Annotated[Path, typer.Argument(metavar="A.json", help="A recording.")],
    b: Annotated[Path, typer.Argument(metavar="B.json", help="Another, of that model and prompt.")],
    same_model: Annotated[
        bool, typer.Option("--same-model", help="A server has these weights under another name.")
    ] = False,
    json: options.Json = None,
) -> None:
    """Show where two recordings fork: identical, near-tie or fault."""
    from gemmwatch.commands.drift import output as report
    from gemmwatch.commands.drift.matching import require_comparable
    from gemmwatch.commands.drift.storage import load
    from gemmwatch.commands.drift.verdict import judge
    from gemmwatch.files import save_json

    options.require_outputs([json], a, b)
    first, second = load(a), load(b)
    require_comparable(first, second, same_model)
    found = judge(first, second)
    if json:
        save_json(report.as_json(found), json)
    print(report.comparison(found, [a.name, b.name]))
    raise typer.Exit(found.verdict.exit_code)


@drift.command()
def batching(
    model: Annotated[
        str, typer.Option("--model", metavar="NAME", help="A folder, or a name on the hub.")
    ],
    prompt: PromptText = None,
    prompt_file: PromptFile = None,
    raw: Raw = False,
    tokens: Tokens = None,
    backend: Backend = None,
    dtype: DtypeName = None,
    chunks: Annotated[
        tuple[int, int], typer.Option(metavar="N M", help="Two prefill chunk sizes.")
    ] = (16, 64),
    workaround: options.Workaround = None,
    json: options.Json = None,
) -> None:
    """On one machine: decoding against one batched pass, and two prefill chunk sizes."""
    from gemmwatch.commands.drift import local
    from gemmwatch.commands.drift import output as report
    from gemmwatch.commands.drift.isolation import apart
    from gemmwatch.commands.drift.prompts import read_prompt
    from gemmwatch.commands.drift.verdict import judge
    from gemmwatch.files import save_json

    options.require_outputs([json], prompt_file, workaround)
    if min(chunks) < 1 or chunks[0] == chunks[1]:
        raise CannotRun("--chunks takes two different sizes of at least 1, such as 512 2048")
    asked, chosen = (
        read_prompt(prompt, prompt_file, raw),
        _model_options(model, backend, dtype, workaround),
    )
    decoded, batched, *chunked = apart(local.rebatch, chosen, asked, tokens or _TOKENS, chunks)
    found = {
        "A: token by token, B: one batched pass": judge(decoded, batched),
        f"A: chunks of {chunks[0]:,}, B: chunks of {chunks[1]:,}": judge(*chunked),
    }
    if json:
        save_json(
            dict(zip(("batched", "chunks"), map(report.as_json, found.values()), strict=True)), json
        )
    print(report.batching(found))
    codes = [each.verdict.exit_code for each in found.values()]
    raise typer.Exit(1 if 1 in codes else max(codes))


drift.command()(kernels)


def _dtype(name: str | None) -> "Dtype | None":
    from gemmwatch.oracle.formats import Dtype

    if name is not None and name not in list(Dtype):
        raise unknown("dtype", name, map(str, Dtype))
    return None if name is None else Dtype(name)


def _model_options(
    model: str, backend: str | None, dtype: str | None, workaround: str | None
) -> "ModelOptions":
    from gemmwatch.commands.drift.local import ModelOptions
    from gemmwatch.commands.drift.models import require_library

    patch = options.suite(None, workaround).workaround
    return ModelOptions(model, require_library(backend), _dtype(dtype), patch)
