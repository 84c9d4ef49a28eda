"""An MCP server on stdio, written without the SDK so that it starts fast and can break the rules.

Its one argument is a script in JSON:

    tools    the entries of its list; a string stands for a plain tool of that name
    pages    for each cursor ("first" for none), the names on that page and the next cursor
    speaks   the versions of a server that has no `initialize`
    gate     a file that must exist before it answers anything
    noisy    it prints a banner on stdout and 1 MB on stderr
    stubborn it ignores SIGTERM and the end of its input

A file `tools.json` overrides `tools`. What a tool does depends on the arguments of the call.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

SCRIPT = json.loads(sys.argv[1])
MODERN = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


class Refusal(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def described(tool):
    return {"name": tool, "inputSchema": {"type": "object"}} if isinstance(tool, str) else tool


def list_tools(cursor):
    if "pages" in SCRIPT:
        names, following = SCRIPT["pages"]["first" if cursor is None else cursor]
        more = {} if following is None else {"nextCursor": following}
        return {"tools": [*map(described, names)], **more}
    override = Path("tools.json")
    tools = json.loads(override.read_text()) if override.exists() else SCRIPT.get("tools", ["do"])
    return {"tools": [*map(described, tools)]}


def call(name, arguments):
    text = json.dumps({"tool": name, "arguments": arguments, "pid": os.getpid()})
    match arguments:
        case {"result": result}:
            return result
        case {"refuse": message}:
            raise Refusal({"code": -32602, "message": message})
        case {"hang": True}:
            return None
        case {"exit": words}:
            sys.exit(words)
        case {"size": size}:
            text = "x" * size
        case {"environment": True}:
            text = json.dumps({**os.environ, "PWD": str(Path.cwd())})
        case {"announce": True}:
            send(method="notifications/tools/list_changed")
    return {"content": [{"type": "text", "text": text}]}


def answer(method, params):
    capabilities, versions = {"capabilities": {"tools": {}}}, SCRIPT.get("speaks")
    version = params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
    if versions and method == "initialize":
        raise Refusal({"code": -32601, "message": "Method not found"})
    if versions and version not in versions:
        data = {"supported": versions, "requested": version}
        raise Refusal({"code": -32022, "message": "Unsupported protocol version", "data": data})
    match method:
        case "initialize":
            identity = {"serverInfo": {"name": "scripted", "version": "1"}}
            return (
                {"protocolVersion": SCRIPT.get("version", "2024-11-05")} | capabilities | identity
            )
        case "server/discover" if versions:
            return {"supportedVersions": versions} | capabilities
        case "tools/list":
            return list_tools(params.get("cursor"))
        case "tools/call":
            return call(params["name"], params["arguments"])
    return None


def main():
    if SCRIPT.get("stubborn"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with Path("pids").open("a") as pids:
        print(os.getpid(), file=pids)
    if SCRIPT.get("noisy"):
        print("Server running on stdio\n\n[1, 2]", flush=True)
        print("\x1b[2J chatter\n" * 80_000, file=sys.stderr, flush=True)
    while "gate" in SCRIPT and not Path(SCRIPT["gate"]).exists():
        time.sleep(0.01)
    for line in sys.stdin:
        with Path("heard.jsonl").open("a") as log:
            log.write(line)
        request = json.loads(line)
        try:
            if (result := answer(request["method"], request.get("params", {}))) is not None:
                send(id=request["id"], result=(MODERN if "speaks" in SCRIPT else {}) | result)
        except Refusal as refusal:
            send(id=request["id"], error=refusal.args[0])
    if SCRIPT.get("stubborn"):
        time.sleep(300)


main()
