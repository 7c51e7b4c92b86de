"""Runs a test's own code in the probe, since a module for each test would take long to compile."""

import asyncio
import textwrap

import parl_agent


async def run(body):
    names = {"asyncio": asyncio, **{name: getattr(parl_agent, name) for name in parl_agent.__all__}}
    exec(f"async def main():\n{textwrap.indent(textwrap.dedent(body), '    ')}", names)
    return await names["main"]()
