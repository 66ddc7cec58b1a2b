"""The comments in the API's protos. Descriptors drop them; the generated type stubs keep them."""

import ast
from functools import cache
from importlib.resources import files
from itertools import pairwise

from google.protobuf.descriptor import FileDescriptor


def comment(file: FileDescriptor, owner: str, member: str = "") -> str:
    """The comment on a message or enum, or on one of its fields."""
    return _docstrings(file.name.replace(".proto", "_pb2.pyi")).get((owner, member), "")


def rpc_comment(file: FileDescriptor, service: str, rpc: str) -> str:
    """The comment on an RPC."""
    docstrings = _docstrings(file.name.replace(".proto", "_pb2_grpc.pyi"))
    return docstrings.get((f"{service}Stub", rpc), "")


@cache
def _docstrings(path: str) -> dict[tuple[str, str], str]:
    stub = ast.parse(files("baton").joinpath(path.removeprefix("baton/")).read_text("utf-8"))
    found: dict[tuple[str, str], str | None] = {}
    for owner in (node for node in stub.body if isinstance(node, ast.ClassDef)):
        found[owner.name, ""] = ast.get_docstring(owner)
        for member, following in pairwise([*owner.body, None]):
            match member, following:
                case ast.FunctionDef(name=name) as function, _:
                    found[owner.name, name] = ast.get_docstring(function)
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(ast.Constant(str(text))):
                    found[owner.name, name] = text
    return {key: " ".join(text.split()) for key, text in found.items() if text}
