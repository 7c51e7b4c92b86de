"""What importing the parser costs a process that never reads a model's text."""

import subprocess
import sys

PROGRAM = """
import re

compiled, compile = [], re.compile
re.compile = lambda pattern, flags=0: compiled.append(pattern) or compile(pattern, flags)
from parl_core.model_text.call_markup import find_calls
import parl_core.plan

print(any("<function=" in str(pattern) for pattern in compiled))
print([call.name for call in find_calls('<function=book>{"room": 1}</function>', {}.get)])
print(any("<function=" in str(pattern) for pattern in compiled))
"""


def test_the_patterns_of_markups_are_compiled_at_first_use():
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
    assert printed.splitlines() == ["False", "['book']", "True"]
