"""A real small model behind an OpenAI-compatible endpoint: llama.cpp with SmolLM2."""

import re
import sys
from pathlib import Path

from parl.stack.ports import HOST
from parl.stack.server import Server
from parl_infra.programs import cache
from parl_infra.programs.child import Child, say
from parl_infra.programs.install import Program

MODEL = "SmolLM2-360M-Instruct"
LLAMA = Program("llama.cpp", "llama-server", brew="llama.cpp", conda="llama.cpp=*=cpu*")

# It opens its port before the model is loaded, and says this only afterwards.
_READY = re.compile(r"listening on http")


class ModelServer(Server):
    """llama-server on a free loopback port, with its log in `directory`."""

    def __init__(self, directory: Path) -> None:
        super().__init__("llama-server", directory, None)

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}/v1"

    def _spawn(self) -> Child:
        command = [str(LLAMA.require()), "--model", str(model_file()), "--alias", MODEL, "--jinja"]
        command += ["--host", HOST, "--port", str(self.port), "--ctx-size", "4096"]
        command += ["--threads", "2"]
        return Child(self.name, command, log=self.log, ready=_READY)


def model_file() -> Path:
    return cache.install(MODEL, _convert) / "model.gguf"


def _convert(folder: Path) -> None:
    python = cache.install("gguf-converter", _install_converter) / "bin" / "python"
    say(f"Downloading {MODEL} (724 MB) and converting it into {folder}")
    folder.mkdir()
    script = Path(__file__).with_name("to_gguf.py")
    command = [str(python), str(script), f"HuggingFaceTB/{MODEL}", str(folder / "model.gguf")]
    Child("The converter", command, log=folder / "convert.log").finish()


def _install_converter(folder: Path) -> None:
    say(f"Installing the converter's packages into {folder}")
    Child("venv", [sys.executable, "-m", "venv", str(folder)]).finish()
    command = [str(folder / "bin" / "pip"), "install", "gguf", "numpy", "huggingface_hub"]
    Child("pip", command, log=folder / "pip.log").finish()
