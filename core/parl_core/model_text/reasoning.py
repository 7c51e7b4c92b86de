"""The markers that models put around their reasoning and their reply, for plans and answers alike.

A server with no parser for its model passes the markers on as content.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Reasoning(NamedTuple):
    ends: tuple[str, ...]
    ends_alone: bool = True
    """A chat template may write the start itself, so an end counts though no start was seen."""
    may_be_text: bool = False
    """The start marker is ordinary words or XML, which an answer may contain as its own text."""


_THINK_ENDS = ("</think>", "</thinking>")

REASONING = {
    "<think>": Reasoning(_THINK_ENDS),  # DeepSeek, Qwen, GLM, Kimi K2, Phi, Nemotron, OLMo
    "<thinking>": Reasoning(_THINK_ENDS, may_be_text=True),
    "<thought>": Reasoning(("</thought>",), may_be_text=True),  # EXAONE Deep, hosted Gemma
    "<reasoning>": Reasoning(("</reasoning>",), may_be_text=True),  # gpt-oss on Bedrock
    "[THINK]": Reasoning(("[/THINK]",)),  # Mistral
    "◁think▷": Reasoning(("◁/think▷",)),  # Kimi VL and Dev
    "<|open|>think<|sep|>": Reasoning(("<|close|>think<|sep|>",)),  # Kimi K3
    "<seed:think>": Reasoning(("</seed:think>",)),  # Seed-OSS
    "<mm:think>": Reasoning(("</mm:think>",)),  # MiniMax
    "<longcat_think>": Reasoning(("</longcat_think>",)),  # LongCat
    "<|channel>thought": Reasoning(("<channel|>",)),  # Gemma 4
    "<|START_THINKING|>": Reasoning(("<|END_THINKING|>",)),  # Command
    "<|begin_of_thought|>": Reasoning(("<|end_of_thought|>",)),  # OpenThinker, Sky-T1
    "<|inner_prefix|>": Reasoning(("<|inner_suffix|>",)),  # Apertus
    "<|channel|>analysis<|message|>": Reasoning(("<|end|>",), ends_alone=False),  # gpt-oss
    "Here is my thought process:": Reasoning(  # Granite 3.2
        ("Here is my response:",), ends_alone=False, may_be_text=True
    ),
    "Here are my reasoning steps:": Reasoning(  # Apriel
        ("[BEGIN FINAL RESPONSE]",), may_be_text=True
    ),
}
"""Each style of reasoning, by the marker that starts it."""

LONE_ENDS = frozenset(
    {
        *(end for kind in REASONING.values() if kind.ends_alone for end in kind.ends),
        # What is left of gpt-oss's headers when a server drops special tokens.
        *("assistantfinal", "assistantcommentary"),
    }
)
"""Markers that turn all earlier text into reasoning, though no start marker was seen."""

FRAMES = {
    "<|start|>assistant": (),  # gpt-oss
    "<|channel|>final": ("<|return|>", "<|end|>"),
    "<|channel|>commentary<|message|>": ("<|end|>",),
    "<|constrain|>json": (),
    "<|message|>": (),
    "<|open|>response<|sep|>": ("<|close|>response<|sep|>",),  # Kimi K3
    "<|close|>message<|sep|>": (),
    "<|START_RESPONSE|>": ("<|END_RESPONSE|>",),  # Command
    "<|START_TEXT|>": ("<|END_TEXT|>",),
    "<|begin_of_solution|>": ("<|end_of_solution|>",),  # OpenThinker, Sky-T1
    "[BEGIN FINAL RESPONSE]": ("[END FINAL RESPONSE]",),  # Apriel. It also ends the reasoning.
}
"""The markers that open the reply itself, each with the markers that may close it."""

XML_FRAMES = {
    "<answer>": ("</answer>",),  # Hunyuan
    "<response>": ("</response>",),  # ERNIE, Granite 3.3
}
"""Frames that count only after reasoning. Without it, they are an answer's own XML."""


def any_of(markers: Iterable[str]) -> str:
    """A regular expression that matches any of the markers, preferring the longest."""
    return "|".join(map(re.escape, sorted(markers, key=lambda m: (-len(m), m))))
