"""Servers on loopback that keep to the rules which providers publish, and refuse as they do."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.serving import serving


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict


@dataclass
class Provider:
    root: str = ""
    seen: list = field(default_factory=list)

    @property
    def url(self):
        return f"{self.root}/v1"

    @property
    def paths(self):
        return [each.path for each in self.seen]


@asynccontextmanager
async def provider(answer, *, home_page=None):
    """`answer` is given each POST as a `Seen`, and returns a body or a whole response."""
    server = Provider()

    async def handle(request):
        if request.method == "GET":
            return web.Response(status=200 if home_page else 404, text=home_page)
        server.seen.append(Seen(request.path_qs, request.headers, await request.json()))
        outcome = answer(server.seen[-1])
        return web.json_response(outcome) if isinstance(outcome, dict) else outcome

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    async with serving(app) as port:
        server.root = f"http://127.0.0.1:{port}"
        yield server


def refusal(message, status=400, **more):
    return web.json_response({"error": {"message": message, **more}}, status=status)


def completion(content=None, usage=None, **more):
    choice = {"message": {"role": "assistant", "content": content, **more}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": usage or {"prompt_tokens": 3, "completion_tokens": 2}}


def response(*items, status="completed", **more):
    usage = {"input_tokens": 30, "output_tokens": 20, "total_tokens": 50}
    return {"object": "response", "status": status, "output": items, "usage": usage, **more}


def saying(text, **more):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **more}


FUNCTION = {"name": "python", "arguments": '{"code": "print(6 * 7)"}'}
CALL = {"id": "call_1", "type": "function", "function": FUNCTION}
SIGNED = {"google": {"thought_signature": "c2lnbmVk"}}
DETAILS = [{"type": "reasoning.encrypted", "data": "c2VhbGVk", "index": 0}]
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2VhbGVk"}
RESPONSE_CALL = {"type": "function_call", "id": "fc_1", "call_id": "call_1", **FUNCTION}

# Each of these has Python work out 6 times 7, and then says what it printed.


def _turns_and_result(seen):
    messages = seen.body["messages"]
    result = next((each["content"] for each in messages if each["role"] == "tool"), None)
    return [each for each in messages if each["role"] == "assistant"], result


def deepseek(seen):
    turns, result = _turns_and_result(seen)
    if not all(turn.get("reasoning_content") for turn in turns):
        return refusal(
            "The `reasoning_content` in the thinking mode must be passed back to the API."
        )
    return completion(result, reasoning_content="Multiply.", tool_calls=None if result else [CALL])


def gemini(seen):
    turns, result = _turns_and_result(seen)
    for call in (turn["tool_calls"][0] for turn in turns if "tool_calls" in turn):
        signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
        if signature not in ("c2lnbmVk", "skip_thought_signature_validator"):
            return refusal("Function call is missing a thought_signature in functionCall parts.")
    return completion(result, tool_calls=None if result else [{**CALL, "extra_content": SIGNED}])


def openrouter(seen):
    _, result = _turns_and_result(seen)
    return completion(result, reasoning_details=DETAILS, tool_calls=None if result else [CALL])


def openai(seen):
    """A reasoning model, which reasons unless it is told not to."""
    body, is_chat = seen.body, "/chat/completions" in seen.path
    reasons = body.get("reasoning_effort") != "none"
    if is_chat and "max_tokens" in body:
        return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if is_chat and reasons and "tools" in body:
        return refusal(
            "Function tools with reasoning_effort are not supported for thinker in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'."
        )
    if reasons and body.get("temperature", 1) != 1:
        return refusal("Unsupported value: 'temperature' does not support 0 with this model.")
    if is_chat and body.get("max_completion_tokens", 100) < 100:
        return refusal(
            "Could not finish the message because max_tokens or model output limit was reached."
        )
    if is_chat:
        return completion("OK")
    for name in body.keys() & {"messages", "max_tokens", "reasoning_effort", "seed", "stop"}:
        return refusal(f"Unknown parameter: '{name}'.", param=name)
    for item in body["input"]:
        if item.get("type") == "function_call_output":
            return response(saying("Nearly there.", phase="commentary"), saying(item["output"]))
    return response(THOUGHT, RESPONSE_CALL)
