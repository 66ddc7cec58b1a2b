"""What do `baton --help`, and a run with a remote model, import?

Memory starts empty and the goal has no checks, so no plan is stored. Searching stored plans or
notes would load the embedding model.
"""

import asyncio
import json
import re
import subprocess
import sys

from baton.stack.services import SERVICES
from bench.rig import results, servers
from bench.rig.stack import models_at
from tests.planner.drafts import draft, planning, step
from tests.support.model_server import scripted_model

SERVICE_PACKAGES = {f"baton.{name}" for name in SERVICES}
MODEL_LIBRARIES = {"gguf", "onnxruntime", "safetensors", "tokenizers", "torch", "xllamacpp"}
_ANSWER = "Scripted answer"
COMMANDS = {
    "`baton --help`": (["--help"], "Usage", "services", SERVICE_PACKAGES),
    "`baton run -w`": (["run", "-w", "say.yaml"], _ANSWER, "model libraries", MODEL_LIBRARIES),
    "`baton run GOAL`": (["run", "Say hello"], _ANSWER, "model libraries", MODEL_LIBRARIES),
}


async def modules_of(arguments, says, folder):
    """Unlike `-X importtime`, `-v` also reports what `import_module` loads."""
    command = [sys.executable, "-v", "-m", "baton", *arguments]
    ran = await asyncio.to_thread(
        subprocess.run, command, cwd=folder, capture_output=True, text=True
    )
    assert (ran.returncode, says in ran.stdout) == (0, True), ran.stdout + ran.stderr[-2000:]
    return set(re.findall(r"import '([\w.]+)' #", ran.stderr))


async def measure(_options):
    rows, verdicts = [], []
    async with scripted_model(planning(draft(step("say")), then=lambda _: _ANSWER)) as model:
        with servers.scratch() as folder:
            (folder / "baton.yaml").write_text(json.dumps({"models": models_at(model)}))
            (folder / "say.yaml").write_text("steps: {say: {prompt: Say hello}}")
            for name, (arguments, says, kind, unwanted) in COMMANDS.items():
                modules = await modules_of(arguments, says, folder)
                found = sorted(modules & unwanted)
                rows.append([name, f"{len(modules):,}", f"{kind}: {', '.join(found) or 'none'}"])
                verdicts.append(results.verdict(f"{name}: {kind} loaded", len(found), "at most", 0))
    table = results.table(["Command", "Modules imported", "Among them"], rows)
    return results.Result({"imports": table}, verdicts)


if __name__ == "__main__":
    results.run("imports", measure, results.flags(__doc__))
