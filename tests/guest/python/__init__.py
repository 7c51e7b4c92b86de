"""The Python probe: an agent that takes the intents listed in `tests.guest.rust`.

`panic`, `bomb` and `recurse` end with a `fail` command of that cause, where Rust traps.
It has one more: `{"do": "python", "code": BODY}` runs BODY as the body of an `async def`, with
asyncio and the SDK's names in scope.
"""

import hashlib
from functools import cache
from pathlib import Path
from unittest import mock

from parl_executor_wasm.building import python
from parl_executor_wasm.building.python.generic import SDK
from parl_infra.programs import cache as user_cache
from parl_infra.programs.child import say

# Fixed on import, since tests point XDG_CACHE_HOME elsewhere.
_CACHE_HOME = str(user_cache.cache_dir().parent)


@cache
def python_probe() -> Path:
    """The probe's module. It is built only when its source, the SDK or the builder changes."""
    source = Path(__file__).parent / "probe" / "probe.py"
    builder = Path(python.__file__).parent
    files = [*source.parent.glob("*.py"), *SDK.glob("*.py"), *builder.glob("*.py")]
    inputs = b"\0".join(path.read_bytes() for path in sorted([*files, *builder.glob("*.wat")]))

    def build(folder):
        folder.mkdir()
        python.build(source, folder / "probe.wasm", say)

    with mock.patch.dict("os.environ", XDG_CACHE_HOME=_CACHE_HOME):
        name = f"python-probe-{hashlib.sha256(inputs).hexdigest()[:16]}"
        return user_cache.install(name, build) / "probe.wasm"
