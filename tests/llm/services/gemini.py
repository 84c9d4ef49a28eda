"""Google's Gemini API. As at Google, the rules for thinking depend on the model's name."""

import base64
import re
from typing import ClassVar, Required, TypedDict

from google.genai import types

from tests.llm.services.base import (
    CACHED,
    INPUT,
    KEY,
    OUTPUT,
    PAGE_SIZE,
    REASONING,
    WINDOW,
    Call,
    End,
    Service,
    Thought,
    Trouble,
    as_json,
    decline_if,
    halves,
    new_id,
    require,
    require_shape,
)

STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_PLACEHOLDERS = ("skip_thought_signature_validator", "context_engineering_is_the_way_to_go")
PLACEHOLDERS = {*_PLACEHOLDERS, *(base64.b64encode(x.encode()).decode() for x in _PLACEHOLDERS)}
"""What Google documents for a call that it did not make. Its SDK sends them encoded."""
MISSING_SIGNATURE = "Function call is missing a thought_signature in functionCall parts."
BUDGETS = {"pro": (128, 32768), "flash": (1, 24576), "lite": (512, 24576)}
VERTEX_ONLY = {"additionalProperties", "defs", "ref"}
DATA = {"text", "inlineData", "functionCall", "functionResponse"}
USAGE = {
    "promptTokenCount": INPUT,
    "cachedContentTokenCount": CACHED,
    "candidatesTokenCount": OUTPUT - REASONING,
    "thoughtsTokenCount": REASONING,
    "totalTokenCount": INPUT + OUTPUT,
}


class Body(TypedDict, total=False):
    """The SDK has a type for each field, but none for the whole."""

    contents: Required[list[types.Content]]
    systemInstruction: types.Content
    tools: list[types.Tool]
    toolConfig: types.ToolConfig
    safetySettings: list[types.SafetySetting]
    generationConfig: types.GenerationConfig


def detail(kind, **fields):
    return {"@type": f"type.googleapis.com/google.rpc.{kind}", **fields}


def over_quota(metric, quota):
    """Its first sentence is the one with which OpenAI says that the credit is spent."""
    message = (
        "You exceeded your current quota, please check your plan and billing details.\n"
        f"* Quota exceeded for metric: generativelanguage.googleapis.com/{metric}, limit: 250000"
    )
    failure = detail("QuotaFailure", violations=[{"quotaMetric": metric, "quotaId": quota}])
    return 429, message, {"details": [failure, detail("RetryInfo", retryDelay="0s")]}


def check_schema(schema, at):
    require(not VERTEX_ONLY & schema.keys(), f"Unknown name at '{at}': Cannot find field.")
    kind, properties = schema.get("type", "").upper(), schema.get("properties", {})
    require(kind == "STRING" or "enum" not in schema, f"{at}.enum: only allowed for STRING type")
    require(kind != "ARRAY" or "items" in schema, f"{at}.items: missing field.")
    require(kind == "OBJECT" or not properties, f"{at}.properties: only allowed for OBJECT type")
    require({*schema.get("required", ())} <= {*properties}, f"{at}.required: property not defined")
    inner = {**properties, **dict(enumerate(schema.get("anyOf", ())))}
    for name, each in (inner | ({"[]": schema["items"]} if "items" in schema else {})).items():
        check_schema(each, f"{at}.{name}")


class Gemini(Service):
    wire = "google"
    model = "gemini-3-flash"
    root = "/v1beta"
    key_headers = (("x-goog-api-key", KEY),)
    written = 0
    failure = "The model is overloaded. Please try again later."
    efforts = ("minimal", "low", "medium", "high", "xhigh")
    troubles: ClassVar = {
        Trouble.BAD_KEY: (
            400,
            "API key not valid. Please pass a valid API key.",
            {"details": [detail("ErrorInfo", reason="API_KEY_INVALID")]},
        ),
        Trouble.NO_MODEL: (404, "models/gemini-0 is not found for API version v1beta.", {}),
        Trouble.SPENT: (429, "Your prepayment credits are depleted.", {}),
        Trouble.RATE: over_quota(
            "generate_content_free_tier_requests",
            "GenerateRequestsPerMinutePerProjectPerModel-FreeTier",
        ),
        Trouble.TOKEN_RATE: over_quota(
            "generate_content_free_tier_input_token_count",
            "GenerateContentInputTokensPerModelPerMinute-FreeTier",
        ),
        Trouble.OVERFLOW: (
            400,
            "The input token count (140000) exceeds the maximum number of tokens allowed "
            f"({WINDOW}).",
            {},
        ),
        Trouble.OVERLOADED: (503, failure, {}),
        Trouble.NO_TOOLS: (400, "Function calling is not enabled for models/gemma-3-27b-it", {}),
    }

    def error(self, status, message, **fields):
        error = {"code": status, "message": message, "status": STATUSES.get(status), **fields}
        return as_json({"error": error}, status)

    def refusal(self, trouble, retry_after=None):
        """A wait is stated in the body, and never in a header."""
        status, message, fields = self.troubles[trouble]
        if retry_after is not None:
            wait = detail("RetryInfo", retryDelay=f"{retry_after}s")
            fields = {"details": [*fields.get("details", ())[:-1], wait]}
        return self.error(status, message, **fields)

    def route(self, method, path, query, body):
        found = re.fullmatch(r"/v1beta/models/([^/:]+):streamGenerateContent", path)
        if found and method == "POST":
            require(query.get("alt") == "sse", "without alt=sse the reply is one JSON array")
            return self.reply(path, body, found[1])
        if (method, path) == ("GET", "/v1beta/models"):
            start = int(query.get("pageToken", "+=0").removeprefix("+="))
            names = [*self.models, "gemini-embedding-001"]
            end = start + PAGE_SIZE
            more = {"nextPageToken": f"+={end}"} if end < len(names) else {}
            return as_json({"models": [self.about(name) for name in names[start:end]], **more})
        if (name := path.removeprefix("/v1beta/models/")) in self.models:
            return as_json(self.about(name))
        return None

    def about(self, name):
        method = "embedContent" if "embedding" in name else "generateContent"
        limits = {"inputTokenLimit": WINDOW, "outputTokenLimit": 65536}
        return {"name": f"models/{name}", "supportedGenerationMethods": [method], **limits}

    def read(self, heard):
        body = heard.body
        require_shape(body, Body)
        require(body["contents"], "contents is not specified")
        if "systemInstruction" in body:
            heard.system = "".join(each["text"] for each in self.parts(body["systemInstruction"]))
        self.read_contents(heard, body["contents"])
        for tool in body.get("tools", ()):
            require(tool.get("functionDeclarations"), "tools: one tool_type must be initialized")
            heard.tools += map(self.read_function, tool["functionDeclarations"])
        mode = body.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode", "")
        require(heard.tools or not mode, "Function calling config is set without declarations.")
        heard.must_call = mode.upper() == "ANY"
        config = body.get("generationConfig", {})
        heard.temperature = config.get("temperature")
        heard.max_tokens = config.get("maxOutputTokens")
        self.read_thinking(heard, config.get("thinkingConfig", {}))

    def read_function(self, function):
        name = function.get("name", "")
        require(re.fullmatch(r"[a-zA-Z_][\w.:-]{0,127}", name, re.ASCII), "Invalid function name.")
        if "parameters" in function:
            require("parametersJsonSchema" not in function, "the two schemas exclude each other")
            check_schema(function["parameters"], "parameters")
            properties = function["parameters"].get("properties")
            require(properties, "parameters.properties: should be non-empty for OBJECT type")
        return name

    def read_thinking(self, heard, config):
        level, budget = config.get("thinkingLevel", "").lower(), config.get("thinkingBudget")
        require(not level or budget is None, "You can only set one of thinking budget and level.")
        heard.effort = level or None
        if level:
            has_levels = self.efforts and "gemini-2." not in heard.model
            decline_if(not has_levels, "Thinking level is not supported for this model.")
            decline_if(
                level not in self.efforts,
                f"Thinking level {level.upper()} is not supported for this model.",
            )
        size = heard.model.rpartition("-")[2]
        low, high = BUDGETS.get(size, BUDGETS["flash"])
        decline_if(
            budget == 0 and size == "pro",
            "Budget 0 is invalid. This model only works in thinking mode.",
        )
        decline_if(
            budget not in (None, -1, 0) and not low <= budget <= high,
            f"The thinking budget {budget} is invalid. "
            f"Please choose a value between {low} and {high}.",
        )

    def parts(self, content):
        require(content.get("parts"), "contents.parts must not be empty.")
        for part in content["parts"]:
            require(len(DATA & part.keys()) == 1, "'data' must have one initialized field")
            require(part.get("text") != "" or "thoughtSignature" in part, "empty text parameter")
        return content["parts"]

    def read_contents(self, heard, contents):
        waiting, is_unsigned, previous = [], False, None
        for content in contents:
            role, parts = content.get("role", "user"), self.parts(content)
            require(role in ("user", "model"), "Please use a valid role: user, model.")
            calls = [part for part in parts if "functionCall" in part]
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            require(
                len(results) == len(waiting),
                "Please ensure that the number of function response parts is equal to the number "
                "of function call parts of the function call turn.",
            )
            require(
                not calls or (previous, role) == ("user", "model"),
                "Please ensure that function call turn comes immediately after a user turn.",
            )
            # Only the present turn must be signed, and in each of its steps only the first call.
            is_unsigned &= role == "model" or bool(results)
            is_unsigned |= bool(calls) and "thoughtSignature" not in calls[0]
            for part in parts:
                self.read_part(heard, role, part, waiting)
            previous = role
        require(not waiting and previous == "user", "Requests must end with a user turn.")
        require(not is_unsigned or "gemini-2." in heard.model, MISSING_SIGNATURE)

    def read_part(self, heard, role, part, waiting):
        call = None
        if function := part.get("functionCall"):
            call = Call(function["name"], function.get("args", {}))
            waiting.append((function.get("id"), call))
            heard.parts.append(call)
        elif result := part.get("functionResponse"):
            id, answered = waiting.pop(0)
            is_paired = (result.get("id"), result.get("name")) == (id, answered.name)
            require(is_paired, "a function response must have the id and the name of its call")
            require("response" in result, "function_response.response: required")
            heard.parts.append(("result", answered, "".join(map(str, result["response"].values()))))
        elif blob := part.get("inlineData"):
            require(blob.get("mimeType", "").startswith("image/"), "Unsupported MIME type")
            heard.parts.append(("image", blob["data"]))
        elif part["text"] and not part.get("thought"):
            heard.parts.append(("assistant" if role == "model" else role, part["text"]))
        if (seal := part.get("thoughtSignature")) is not None and seal not in PLACEHOLDERS:
            # Bytes may come in either alphabet of base64. The SDK uses the one for URLs.
            seal = seal.translate(str.maketrans("-_", "+/"))
            self.verify(heard, seal, call, "Corrupted thought signature.")

    def chunks(self, say, heard):
        """The first call has the signature. If there is none, an empty text at the end has it."""
        is_signed = False
        for part, is_cut in say:
            if isinstance(part, Thought):
                yield from ({"text": half, "thought": True} for half in halves(part.text))
            elif not isinstance(part, Call):
                yield from ({"text": half} for half in halves(part))
            elif not is_cut:
                id = {} if "gemini-2." in heard.model else {"id": new_id("")[-8:]}
                seal = {} if is_signed else {"thoughtSignature": self.sign(heard, part)}
                yield {"functionCall": {"name": part.name, "args": part.arguments, **id}, **seal}
                is_signed = True
        has_thought = any(isinstance(part, Thought) for part in say.parts)
        if say.end is End.DONE and has_thought and not is_signed:
            yield {"text": "", "thoughtSignature": self.sign(heard, None)}

    def events(self, say, heard):
        def event(part, usage, **fields):
            candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **fields}
            return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": heard.model}

        for part in self.chunks(say, heard):
            yield event(part, {"promptTokenCount": INPUT, "totalTokenCount": INPUT})
        if say.end is End.ERROR:
            yield {"error": {"code": 503, "message": self.failure, "status": STATUSES[503]}}
        if say.finishes:
            reason = "MAX_TOKENS" if say.end is End.CUT else "STOP"
            yield event({"text": ""}, USAGE, finishReason=reason)
