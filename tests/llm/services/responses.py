"""OpenAI's Responses. It stores nothing, so an item is known only by what comes back with it."""

from typing import ClassVar

from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from tests.llm.services.base import (
    CACHED,
    INPUT,
    OUTPUT,
    REASONING,
    WRITTEN,
    Call,
    End,
    Heard,
    Thought,
    Trouble,
    argument_pieces,
    decline_if,
    halves,
    new_id,
    parse_arguments,
    require,
    require_shape,
)
from tests.llm.services.openai import OpenAI, image_data

TOO_LONG = "Your input exceeds the context window of this model. Please adjust your input."
USAGE = {
    "input_tokens": INPUT,
    "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN},
    "output_tokens": OUTPUT,
    "output_tokens_details": {"reasoning_tokens": REASONING},
    "total_tokens": INPUT + OUTPUT,
}


def is_models_own(item):
    return item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning")


class Responses(OpenAI):
    wire = "openai-responses"
    path = "/v1/responses"
    troubles: ClassVar = OpenAI.troubles | {
        Trouble.OVERFLOW: (400, TOO_LONG, {"code": "context_length_exceeded", "param": "input"})
    }
    gives_summaries = True

    def __init__(self, **traits):
        super().__init__(**traits)
        self.reasons = {}
        """The id of the reasoning item that led to each item."""

    def route(self, method, path, query, body):
        if path == "/v1/chat/completions":
            self.requests.append(Heard(path, body, body["model"]))
            decline_if(
                True,
                f"Function tools with reasoning_effort are not supported for {body['model']} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set "
                "reasoning_effort to 'none'.",
                param="reasoning_effort",
            )
        return super().route(method, path, query, body)

    def read(self, heard):
        body = heard.body
        require_shape(body, ResponseCreateParamsStreaming)
        require(heard.model and body.get("input"), "Missing required parameter: model or input")
        require(not body.get("previous_response_id"), "Previous response not found.")
        items = body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        heard.system = body.get("instructions") or ""
        self.check_ids(items)
        waiting = {}
        for item in items:
            self.read_item(heard, item, waiting)
        require(not waiting, f"No tool output found for function call {', '.join(waiting)}.")
        for tool in body.get("tools", ()):
            schema = tool["parameters"] or {}
            is_closed = schema.get("additionalProperties") is False
            is_total = {*schema.get("required", ())} == {*schema.get("properties", ())}
            require(not tool["strict"] or (is_closed and is_total), "Invalid schema for function")
            heard.tools.append(tool["name"])
        reasoning = body.get("reasoning") or {}
        heard.effort, heard.max_tokens = reasoning.get("effort"), body.get("max_output_tokens")
        require((heard.max_tokens or 16) >= 16, "Invalid 'max_output_tokens': expected >= 16")
        self.check_settings(heard, "reasoning.effort")
        decline_if(
            reasoning.get("summary") and not self.gives_summaries,
            "Your organization must be verified to generate reasoning summaries.",
            param="reasoning.summary",
            code="unsupported_value",
        )

    def check_ids(self, items):
        seen = set()
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind, id = item.get("type", "message"), item.get("id")
            lacks = f"Item '{id}' of type '{kind}' was provided without its required"
            require(kind != "reasoning" or is_models_own(following), f"{lacks} following item.")
            if id and is_models_own(item):
                prefix = {"reasoning": "rs", "function_call": "fc", "message": "msg"}[kind]
                require(id.startswith(prefix), f"Expected an ID that begins with '{prefix}'.")
                require(id not in seen, f"Duplicate item found with id {id}.")
                seen.add(id)
                require(self.reasons.get(id, id) in seen, f"{lacks} 'reasoning' item.")

    def read_item(self, heard, item, waiting):
        match item.get("type", "message" if "role" in item else "item_reference"):
            case "reasoning" if seal := item.get("encrypted_content"):
                subject = item["id"], [each["text"] for each in item["summary"]]
                self.verify(heard, seal, subject, "The encrypted content could not be verified.")
            case "function_call":
                id = item["call_id"]
                require(0 < len(id) <= 64, "Invalid 'call_id': expected 1 to 64 characters")
                require(id not in waiting, f"Duplicate function call with call_id {id}.")
                waiting[id] = Call(item["name"], parse_arguments(item["arguments"]))
                heard.parts.append(waiting[id])
            case "function_call_output":
                call = waiting.pop(item.get("call_id"), None)
                require(call, "No tool call found for function call output.")
                heard.parts.append(("result", call, item["output"]))
            case "message":
                self.read_message(heard, item["role"], item["content"])
            case _:
                require(False, "Item not found. Items are not persisted when `store` is false.")

    def read_message(self, heard, role, content):
        kind = "output_text" if role == "assistant" else "input_text"
        require(content, "a message needs content")
        for part in [{"type": kind, "text": content}] if isinstance(content, str) else content:
            if part["type"] == "input_image" and role == "user":
                heard.parts.append(("image", image_data(part["image_url"])))
                continue
            require(part["type"] == kind, f"Invalid value: '{part['type']}'. Expected '{kind}'.")
            if role in ("system", "developer"):
                heard.system += part["text"]
            else:
                heard.parts.append((role, part["text"]))

    def item(self, heard, part, is_cut, phase):
        """An item as it is announced, the events that fill it, and the item when it is done."""
        status = "incomplete" if is_cut else "completed"
        if isinstance(part, Thought):
            id, texts = new_id("rs_"), [part.text] if part.text and self.gives_summaries else []
            # What the announcement holds of the encrypted content is not yet usable.
            first = {"type": "reasoning", "id": id, "summary": [], "encrypted_content": "cGFydA=="}
            summary = [{"type": "summary_text", "text": text} for text in texts]
            steps = [
                (f"reasoning_summary_{name}", {"summary_index": 0, **fields})
                for each in summary
                for name, fields in [
                    ("part.added", {"part": {**each, "text": ""}}),
                    *(("text.delta", {"delta": half}) for half in halves(part.text)),
                    ("text.done", {"text": part.text}),
                    ("part.done", {"part": each}),
                ]
            ]
            done = {"summary": summary, "encrypted_content": self.sign(heard, (id, texts))}
            return first, steps, first | done
        if isinstance(part, Call):
            pieces = argument_pieces(part, is_cut)
            first = {"type": "function_call", "id": new_id("fc_"), "call_id": new_id("call_")}
            first |= {"name": part.name, "arguments": "", "status": "in_progress"}
            steps = [("function_call_arguments.delta", {"delta": each}) for each in pieces]
            steps.append(("function_call_arguments.done", {"arguments": "".join(pieces)}))
            return first, steps, first | {"arguments": "".join(pieces), "status": status}
        first = {"type": "message", "id": new_id("msg_"), "role": "assistant", "phase": phase}
        first |= {"content": [], "status": "in_progress"}
        text = {"type": "output_text", "text": part, "annotations": [], "logprobs": []}
        steps = [
            ("content_part.added", {"part": {**text, "text": ""}}),
            *(("output_text.delta", {"delta": half, "logprobs": []}) for half in halves(part)),
            ("output_text.done", {"text": part, "logprobs": []}),
            ("content_part.done", {"part": text}),
        ]
        steps = [(name, {"content_index": 0, **fields}) for name, fields in steps]
        return first, steps, first | {"content": [text], "status": status}

    def steps(self, say, heard):
        response = {"id": new_id("resp_"), "object": "response", "created_at": 1, "output": []}
        response |= {"model": heard.model, "status": "in_progress", "error": None, "usage": None}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        yield "response.created", {"response": response}
        output, reason = [], None
        phase = "commentary" if say.has_calls else "final_answer"
        for index, (part, is_cut) in enumerate(say):
            first, steps, done = self.item(heard, part, is_cut, phase)
            yield "response.output_item.added", {"output_index": index, "item": first}
            for name, fields in steps:
                yield f"response.{name}", {"output_index": index, "item_id": done["id"], **fields}
            yield "response.output_item.done", {"output_index": index, "item": done}
            output.append(done)
            reason = done["id"] if isinstance(part, Thought) else reason
            self.reasons[done["id"]] = reason or done["id"]
        if say.end is End.ERROR:
            yield "error", {"code": "server_error", "message": self.failure, "param": None}
        if say.finishes:
            status = "incomplete" if say.end is End.CUT else "completed"
            why = {"reason": "max_output_tokens"} if say.end is End.CUT else None
            ending = {"status": status, "output": output, "usage": USAGE, "incomplete_details": why}
            yield f"response.{status}", {"response": response | ending}

    def events(self, say, heard):
        for number, (name, fields) in enumerate(self.steps(say, heard)):
            yield {"type": name, "sequence_number": number, **fields}
