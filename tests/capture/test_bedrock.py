"""boto3's Converse calls, which are signed, so they can be recorded and refused but not edited."""

import json
from pathlib import Path

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from internet import Internet
from providers import Provider
from providers.server import JSON
from recorded import lines_in
from warm import PYTHON

import agentloop

HOST = "bedrock-runtime.us-east-1.amazonaws.com"
TRACE = Path("trace.jsonl")
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}
AGENT = """
import boto3, botocore, sys
client = boto3.client("bedrock-runtime", region_name="us-east-1")
tools = {"tools": [{"toolSpec": {"name": "search", "inputSchema": {"json": {"type": "object"}}}}]}
messages = [{"role": "user", "content": [{"text": "Find the policy."}]}]
model = "us.anthropic.claude-haiku-4-5-20251001-v1:0"
try:
    while True:
        reply = client.converse(modelId=model, messages=messages, toolConfig=tools)
        call = reply["output"]["message"]["content"][0]["toolUse"]
        result = {"toolUseId": call["toolUseId"], "content": [{"text": "[]"}]}
        messages.append(reply["output"]["message"])
        messages.append({"role": "user", "content": [{"toolResult": result}]})
except botocore.exceptions.ClientError as error:
    sys.exit(str(error))
"""


class Bedrock(Provider):
    """Checks each signature as AWS does, and always calls the same tool."""

    def respond(self, method, target, headers, data):
        _, names, signature = (
            each.partition("=")[2] for each in headers["authorization"].split(",")
        )
        signed = {name: headers[name] for name in names.split(";")}
        request = AWSRequest(method, f"https://{HOST}{target}", signed, data)
        request.context["timestamp"] = headers["x-amz-date"]
        auth = SigV4Auth(Credentials(*KEYS.values()), "bedrock", "us-east-1")
        expected = auth.signature(
            auth.string_to_sign(request, auth.canonical_request(request)), request
        )
        self.seen.append(signature == expected)
        call = {"toolUseId": f"call{len(self.seen)}", "name": "search", "input": {"q": "refunds"}}
        reply = {
            "output": {"message": {"role": "assistant", "content": [{"toolUse": call}]}},
            "stopReason": "tool_use",
            "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110},
        }
        return 200, JSON, json.dumps(reply)


@pytest.mark.parametrize("mode", ["stop", "steer"])
def test_it_is_recorded_with_its_signature_intact_and_stopped(cli, mode):
    command = ["--", *PYTHON, "-c", AGENT]
    with Bedrock() as api, Internet({HOST: api}) as internet:
        env = internet.env | KEYS | {"AWS_EC2_METADATA_DISABLED": "true"}
        done = cli("record", "-o", TRACE, "--guard-mode", mode, *command, env=env)
        replayed = cli("replay", TRACE, *command, env=env)
    (verdict,) = agentloop.diagnose(TRACE)
    assert (done.returncode, verdict.outcome, api.seen) == (1, "stopped", [True] * 5)
    assert "(agentloop_stopped) when calling the Converse operation: agentloop: The" in done.stderr
    assert (verdict.usd > 0, lines_in(TRACE, "run")[0]["host"]) == (True, HOST)
    assert (replayed.returncode, "cannot be replayed" in replayed.stderr) == (1, True)
