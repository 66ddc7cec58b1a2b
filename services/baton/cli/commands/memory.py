"""`baton memory`."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from baton.cli.display.terminal import counted, one_line, print_json, tell
from baton.cli.options import AsJson, Config, Encodings, Namespace, Server, flag
from baton.cli.session import with_client

if TYPE_CHECKING:
    from baton.client.asynchronous import AsyncClient

app = typer.Typer(help="Import, search, list and forget what is remembered.", no_args_is_help=True)

Kind = Annotated[
    str | None, typer.Option(metavar="KIND", help="Only this kind: note, plan or lesson.")
]

_SERVICES = ("inference", "memory", "gateway")


@app.command("import")
def import_files(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="Text, Markdown or JSONL files.")
    ],
    encodings: Encodings = None,
    namespace: Namespace = "",
    server: Server = None,
    config: Config = None,
) -> None:
    """Keep files as notes. A file that is imported again replaces its earlier notes."""
    from baton.core import limits
    from baton.formats.encoding import encodings_for
    from baton.formats.note_files import read_notes

    encoded = zip(files, encodings_for(len(files), encodings), strict=True)
    documents = {str(file): read_notes(file, encoding) for file, encoding in encoded}

    places = {file.resolve() for file in files}

    @cache
    def is_imported(source: str) -> bool:
        return Path(source).resolve() in places

    async def keep(client: "AsyncClient") -> None:
        # Added first and pruned after, so that an interruption loses nothing.
        for source, notes in documents.items():
            await client.add_notes(notes, source=source, namespace=namespace)
            tell(f"{source}: {counted(len(notes), 'note')}")
        outdated = [
            entry.id
            async for entry in client.list_memory(kind="note", namespace=namespace)
            if is_imported(entry.source) and entry.key not in documents.get(entry.source, ())
        ]
        for start in range(0, len(outdated), limits.MAX_ENTRIES_PER_CALL):
            ids = outdated[start : start + limits.MAX_ENTRIES_PER_CALL]
            await client.forget(ids=ids, namespace=namespace)
        if outdated:
            tell(f"{counted(len(outdated), 'earlier note')} forgotten")

    with_client(config, server, keep, _SERVICES)


@app.command()
def search(
    query: Annotated[
        str, typer.Argument(metavar="QUERY", help="What to look for, in plain words.")
    ],
    k: Annotated[
        int, typer.Option("-k", min=1, max=100, metavar="N", help="At most this many.")
    ] = 10,
    namespace: Namespace = "",
    as_json: AsJson = False,
    server: Server = None,
    config: Config = None,
) -> None:
    """Print the notes that match best: score, key and text."""
    found = with_client(
        config, server, lambda c: c.search_notes(query, k=k, namespace=namespace), _SERVICES
    )
    for hit in found.hits:
        if as_json:
            print_json(hit)
        else:
            print(f"{hit.score:.2f}  {one_line(hit.key)}  {one_line(hit.text)}")
    if found.stale:
        tell("Some notes were embedded by another model: run `baton memory reembed`")


@app.command("list")
def list_entries(
    kind: Kind = None,
    namespace: Namespace = "",
    as_json: AsJson = False,
    server: Server = None,
    config: Config = None,
) -> None:
    """List entries, oldest first: id, kind, times helped, key and text."""

    async def print_entries(client: "AsyncClient") -> None:
        async for entry in client.list_memory(kind=kind, namespace=namespace):
            if as_json:
                print_json(entry)
            else:
                about = f"{one_line(entry.key, 40)}  {one_line(entry.text, 80)}"
                print(f"{entry.id}  {entry.kind:6}  {entry.helped}  {about}")

    with_client(config, server, print_entries, _SERVICES)


@app.command()
def forget(
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="KEY", help="The entries' keys.")
    ] = None,
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="An entry's id. May be repeated.")
    ] = None,
    source: Annotated[
        str, typer.Option(metavar="SOURCE", help="The file or task that they came from.")
    ] = "",
    kind: Kind = None,
    everything: Annotated[
        bool, flag("--all", "Everything in the namespace, or of the kind.")
    ] = False,
    namespace: Namespace = "",
    server: Server = None,
    config: Config = None,
) -> None:
    """Delete the entries that meet every filter given."""

    async def delete(client: "AsyncClient") -> int:
        return await client.forget(
            ids=ids or (),
            keys=keys or (),
            source=source,
            kind=kind,
            everything=everything,
            namespace=namespace,
        )

    tell(f"{with_client(config, server, delete, _SERVICES)} forgotten")


@app.command()
def reembed(namespace: Namespace = "", server: Server = None, config: Config = None) -> None:
    """Bring entries up to date after a change of embedding model. Safe to interrupt."""
    count = with_client(config, server, lambda c: c.reembed(namespace=namespace), _SERVICES)
    tell(f"{count} embedded")
