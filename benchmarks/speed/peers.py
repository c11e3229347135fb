"""The other tools, each installed apart from the project."""

import subprocess
import sys
import sysconfig
from pathlib import Path

from benchmarks.speed.timing import ROOT
from zoo.progress import say

HOME = ROOT / ".peers"
PEERS = {
    "lazyslide": ("LazySlide 0.13", ["lazyslide==0.13.*", "fastslide"]),
    "wsinfer": ("WSInfer 0.6.1", ["wsinfer==0.6.1", "zarr<3"]),
    "tiatoolbox": ("TIAToolbox 2.1.3", ["tiatoolbox==2.1.3"]),
}


def installed(peer: str) -> Path:
    """Return the Python of a peer's environment. It sees ours, so torch is installed again only if the peer pins it."""
    home = HOME / peer
    python = home / "bin" / "python"
    if not (home / ".installed").exists():
        say(f"Installing {PEERS[peer][0]} in {home}.")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", home], check=True)
        (next(home.glob("lib/*/site-packages")) / "project.pth").write_text(sysconfig.get_path("purelib"))
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[peer][1]], check=True)
        (home / ".installed").touch()
    return python
