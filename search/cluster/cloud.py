"""Asking a cloud where the head of a `ray up` cluster is."""

import re
import subprocess
import sys
from pathlib import Path

from data.errors import CaptuneError

_CLOUD_SECONDS = 60


def cloud_head(path: Path) -> str | None:
    """Ask the cloud, in a process of its own: this one may yet need Ray with other switches."""
    program = (
        "import sys; from ray.autoscaler.sdk import get_head_node_ip as ip; print(ip(sys.argv[1]))"
    )
    command = [sys.executable, "-P", "-c", program, str(path)]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=_CLOUD_SECONDS)
    except subprocess.TimeoutExpired:
        cause = "no answer"
    else:
        if answer.returncode == 0:
            return answer.stdout.split()[-1]
        if re.search(r"Head node of cluster .* not found", answer.stderr):
            return None
        cause = answer.stderr.strip().rpartition("\n")[2]
    raise CaptuneError(
        f"The cloud could not be asked about {path} ({cause}). Retry, or pass --local."
    )
