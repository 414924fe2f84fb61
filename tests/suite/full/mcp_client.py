"""Drives `sqlvouch mcp` with the reference client. It reads a list of steps, and prints the result of each."""

import asyncio
import json
import os
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    entry, steps = json.loads(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
    server = StdioServerParameters(**entry, env=dict(os.environ))
    async with (
        stdio_client(server) as (reader, writer),
        ClientSession(reader, writer) as session,
    ):
        await session.initialize()
        print(json.dumps([tool.name for tool in (await session.list_tools()).tools]))
        for name, arguments in steps:
            if name == "write":
                Path(arguments["path"]).write_text(arguments["text"])
                continue
            try:
                result = await session.call_tool(name, arguments)
                print(result.model_dump_json(by_alias=True))
            except Exception as error:  # noqa: BLE001
                print(json.dumps({"refused": str(error)}))


asyncio.run(main())
