"""The hardware behind a figure."""

import re
from pathlib import Path

from zoo.parallel import cores


def describe() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    bf16 = "AMX" if "amx_bf16" in facts else "AVX-512 bf16, no AMX" if "avx512_bf16" in facts else "no bf16"
    names = re.findall(r"model name\s*: (.*)", facts)
    return f"{names[0] if names else 'Unknown CPU'}, {cores()} cores, {bf16}"
