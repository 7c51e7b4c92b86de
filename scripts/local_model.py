"""A real small model behind an OpenAI-compatible endpoint: llama.cpp with SmolLM2 or SmolLM3."""

import re
import sys
from functools import partial
from pathlib import Path

from parl.stack.ports import HOST
from parl.stack.server import Server
from parl_infra.programs import cache
from parl_infra.programs.child import Child, say
from parl_infra.programs.install import Program

MODEL, LARGER_MODEL = "SmolLM2-360M-Instruct", "SmolLM3-3B"
SLOTS = 4  # Requests that the server decodes together.
_SIZES = {MODEL: "724 MB", LARGER_MODEL: "6.2 GB"}
LLAMA = Program("llama.cpp", "llama-server", brew="llama.cpp", conda="llama.cpp=*=cpu*")

# It opens its port before the model is loaded, and says this only afterwards.
_READY = re.compile(r"listening on http")


class ModelServer(Server):
    """llama-server on a free loopback port, with its log in `directory`."""

    def __init__(self, directory: Path, model: str = MODEL) -> None:
        super().__init__("llama-server", directory, None)
        self._model = model

    @property
    def address(self) -> str:
        return f"http://{HOST}:{self.port}/v1"

    def _spawn(self) -> Child:
        file = cache.install(self._model, partial(_convert, self._model)) / "model.gguf"
        command = [str(LLAMA.require()), "--model", str(file), "--alias", self._model, "--jinja"]
        command += ["--host", HOST, "--port", str(self.port), "--ctx-size", "16384"]
        command += ["--parallel", str(SLOTS)]
        command += ["--chat-template-kwargs", '{"enable_thinking": false}']
        return Child(self.name, command, log=self.log, ready=_READY)


def _convert(model: str, folder: Path) -> None:
    python = cache.install("gguf-converter", _install_converter) / "bin" / "python"
    say(f"Downloading {model} ({_SIZES[model]}) and converting it into {folder}")
    folder.mkdir()
    script = Path(__file__).with_name("to_gguf.py")
    command = [str(python), str(script), f"HuggingFaceTB/{model}", str(folder / "model.gguf")]
    Child("The converter", command, log=folder / "convert.log").finish()


def _install_converter(folder: Path) -> None:
    say(f"Installing the converter's packages into {folder}")
    Child("venv", [sys.executable, "-m", "venv", str(folder)]).finish()
    command = [str(folder / "bin" / "pip"), "install", "gguf", "numpy", "huggingface_hub"]
    Child("pip", command, log=folder / "pip.log").finish()
