"""Tools to book a room with, and replies as each family of models writes them."""

import json

from pydantic import BaseModel

from tests.core.plan.support import TEXT, catalog, tool


class Stay(BaseModel):
    nights: int
    extras: list[str] = []


PARAMETERS = {
    "room": TEXT,
    "nights": {"type": "integer"},
    "guests": {"anyOf": [{"type": "array", "items": TEXT}, {"type": "null"}]},
    "stay": Stay.model_json_schema(),
}
HOTEL = catalog(tool("book", PARAMETERS, ["room"], effects=True), tool("rooms", {}))

# Each has a place for the reasoning, and one for the reply.
THOUGHTS = [
    *(
        f"<{tag}>{{}}</{tag}>{{}}"
        for tag in ("think", "thinking", "thought", "reasoning", "seed:think", "mm:think")
    ),
    "<longcat_think>{}</longcat_think>\n{}",
    "[THINK]\n{}\n[/THINK]\n{}",
    "[THINK]{}[/THINK]{}",
    "◁think▷{}◁/think▷{}",
    "<|open|>think<|sep|>{}<|close|>think<|sep|><|open|>response<|sep|>{}"
    "<|close|>response<|sep|><|close|>message<|sep|>",
    "<|channel>thought\n{}<channel|>{}",
    "<|START_THINKING|>{}<|END_THINKING|><|START_RESPONSE|>{}<|END_RESPONSE|>",
    "<|begin_of_thought|>\n{}\n<|end_of_thought|>\n<|begin_of_solution|>\n{}<|end_of_solution|>",
    "<|inner_prefix|>{}<|inner_suffix|>{}",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}<|return|>",
    "Here is my thought process:\n{}\nHere is my response:\n{}",
    "Here are my reasoning steps:\n{}\n[BEGIN FINAL RESPONSE]\n{}[END FINAL RESPONSE]",
    "<think>\n{}\n</think>\n<answer>\n{}</answer>",
]
# The chat template wrote the start, or the server dropped it.
OPEN_THOUGHTS = [
    *("{}</think>{}", "{}\n</thought>\n{}", "{}[/THINK]{}", "{}◁/think▷{}"),
    "analysis\n{}\nassistantfinal{}",
]


def _bare(args, form):
    values = {k: v if isinstance(v, str) else json.dumps(v) for k, v in args.items()}
    return "".join(
        form.format(key=key, value=value, is_text=str(value == args[key]).lower())
        for key, value in values.items()
    )


def _wide(text):
    return text.replace("|", "\uff5c")


def markups(name, args):
    """One call, by the name of its markup."""
    text = json.dumps(args, ensure_ascii=False)
    qwen = _bare(args, "<parameter={key}>\n{value}\n</parameter>\n")
    qwen_line = _bare(args, "<parameter={key}>{value}</parameter>")
    glm = _bare(args, "<arg_key>{key}</arg_key>\n<arg_value>{value}</arg_value>\n")
    glm_line = _bare(args, "<arg_key>{key}</arg_key><arg_value>{value}</arg_value>")
    k3 = _bare(args, '<|open|>argument key="{key}"<|sep|>{value}<|close|>argument<|sep|>')
    dsml = _bare(
        args, _wide('<|DSML|parameter name="{key}" string="{is_text}">{value}</|DSML|parameter>\n')
    )
    begin, end = map(
        _wide, ("<|tool▁calls▁begin|><|tool▁call▁begin|>", "<|tool▁call▁end|><|tool▁calls▁end|>")
    )
    separator, bars = _wide("<|tool▁sep|>"), _wide("|DSML|")
    return {
        "qwen-json": f'<tool_call>\n{{"name": "{name}", "arguments": {text}}}\n</tool_call>',
        "qwen": f"<tool_call>\n<function={name}>\n{qwen}</function>\n</tool_call>",
        "qwen-line": f"<tool_call><function={name}>{qwen_line}</function></tool_call>",
        "llama": f"<function={name}>{text}</function>",
        "glm": f"<tool_call>{name}\n{glm}</tool_call>",
        "glm-line": f"<tool_call>{name}{glm_line}</tool_call>",
        "kimi-k2": f"<|tool_calls_section_begin|><|tool_call_begin|>functions.{name}:0"
        f"<|tool_call_argument_begin|>{text}<|tool_call_end|><|tool_calls_section_end|>",
        "kimi-k3": f'<|open|>tools<|sep|><|open|>call tool="{name}" index="1"<|sep|>{k3}'
        "<|close|>call<|sep|><|close|>tools<|sep|>",
        "deepseek-v3": f"{begin}function{separator}{name}\n```json\n{text}\n```{end}",
        "deepseek-v3.1": f"{begin}{name}{separator}{text}{end}",
        "deepseek-dsml": f'<{bars}function_calls>\n<{bars}invoke name="{name}">\n{dsml}'
        f"</{bars}invoke>\n</{bars}function_calls>",
        "mistral": f"[TOOL_CALLS]{name}[ARGS]{text}",
        "mistral-id": f"[TOOL_CALLS]{name}[CALL_ID]a1B2c3D4e[ARGS]{text}",
        "mistral-bare": f"[TOOL_CALLS]{name}{text}",
        "mistral-list": f'[TOOL_CALLS][{{"name": "{name}", "arguments": {text}}}]',
        "gpt-oss": f"<|channel|>commentary to=functions.{name} <|constrain|>json"
        f"<|message|>{text}<|call|>",
        "gpt-oss-role": f"<|start|>assistant to=functions.{name}<|channel|>commentary json"
        f"<|message|>{text}",
    }


FAMILIES = list(markups("book", {}))
