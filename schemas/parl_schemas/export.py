"""Writes the JSON Schemas of the records and settings, or checks that those on disk are current.

python -m parl_schemas.export [--check] DIRECTORY
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from parl_schemas import codec
from parl_schemas.messages import DeadLetter, Events
from parl_schemas.settings import Settings
from parl_schemas.summaries import Summary
from parl_schemas.tools import ToolProfile


def schemas() -> dict[str, dict[str, Any]]:
    return {
        "runs": codec.read_run_record.adapter.json_schema(),
        "tool": codec.read_call.adapter.json_schema(),
        "plan-requests": codec.read_plan_request.adapter.json_schema(),
        "turns": codec.read_turn.adapter.json_schema(),
        "notices": codec.read_notice.adapter.json_schema(),
        "outcomes": codec.read_outcome.adapter.json_schema(),
        "catalog": codec.read_catalog_record.adapter.json_schema(),
        "events": Events.model_json_schema(),
        "dead": DeadLetter.model_json_schema(),
        "threads": codec.read_thread_turn.adapter.json_schema(),
        "summary": Summary.model_json_schema(),
        "tool-profile": ToolProfile.model_json_schema(),
        "settings": Settings.model_json_schema(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    stale = []
    for name, schema in schemas().items():
        path = options.directory / f"{name}.schema.json"
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
        if not options.check:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(schema, indent=2) + "\n")
        elif not path.exists() or json.loads(path.read_text()) != schema:
            stale.append(path.name)
    if stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run `make schemas`.")


if __name__ == "__main__":
    main()
