"""What loading them does to a process."""

import subprocess
import sys


def test_the_embedder_loads_after_the_sieve_and_makes_no_id_for_telemetry(tmp_path):
    program = "import baton.batches.distinct.meanings, baton.inference.embeddings.encoders"
    subprocess.run([sys.executable, "-c", program], env={"HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []
