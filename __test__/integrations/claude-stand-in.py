#!/usr/bin/env python3
"""Speaks the CLI's stream-json protocol. For each prompt it asks to use a tool, and reports where it runs."""
import json
import os
import sys


def send(**message):
    print(json.dumps(message), flush=True)


# More than any pipe holds.
sys.stderr.write("x" * (12 << 20))
for line in sys.stdin:
    message = json.loads(line)
    if message["type"] == "control_request":
        send(type="control_response", response={"subtype": "success", "request_id": message["request_id"], "response": {}})
    elif message["type"] == "user":
        prompt = message["message"]["content"][0]["text"]
        if prompt == "crash":
            sys.exit(7)
        send(type="system", subtype="init", session_id="s", cwd=os.getcwd())
        send(type="control_request", request_id="ask", request={"subtype": "can_use_tool", "tool_name": "Bash", "input": {"command": prompt}, "tool_use_id": "t"})
    elif message["type"] == "control_response":
        output = os.popen(message["response"]["response"]["updatedInput"]["command"]).read()
        send(type="assistant", session_id="s", message={"role": "assistant", "content": [{"type": "text", "text": output}]})
        send(type="result", subtype="success", is_error=False, session_id="s", result=json.dumps(dict(os.environ)))
