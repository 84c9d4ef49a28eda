"""What OpenAI's two protocols share: errors, the model list, and the pairing of calls."""

import re
from typing import ClassVar

from tests.llm.services.base import WINDOW, Service, Trouble, as_json, decline_if, require

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
RATE = {"type": "requests", "code": "rate_limit_exceeded"}


def unsupported(name):
    return f"Unsupported parameter: '{name}' is not supported with this model."


def image_data(url):
    found = re.fullmatch(r"data:image/(png|jpeg|gif|webp);base64,(.+)", url)
    require(found, "Invalid image URL: expected a base64-encoded data URL with an image MIME type")
    return found[2]


class OpenAI(Service):
    model = "gpt-5.5"
    efforts = EFFORTS
    troubles: ClassVar = {
        Trouble.BAD_KEY: (401, "Incorrect API key provided.", {"code": "invalid_api_key"}),
        Trouble.NO_MODEL: (
            404,
            "The model `gpt-0` does not exist or you do not have access to it.",
            {"code": "model_not_found"},
        ),
        Trouble.SPENT: (
            429,
            "You exceeded your current quota, please check your plan and billing details.",
            {"type": "insufficient_quota", "code": "insufficient_quota"},
        ),
        Trouble.RATE: (
            429,
            "Rate limit reached for gpt-5.5 on requests per min (RPM): Limit 3, Used 3, "
            "Requested 1. You can increase your rate limit by adding a payment method to your "
            "account, on its billing page.",
            RATE,
        ),
        Trouble.TOKEN_RATE: (
            429,
            "Request too large for gpt-5.5 on tokens per min (TPM): Limit 30000, Requested 45000. "
            "The input or output tokens must be reduced in order to run successfully.",
            {**RATE, "type": "tokens"},
        ),
        Trouble.OVERFLOW: (
            400,
            f"This model's maximum context length is {WINDOW} tokens. However, your messages "
            "resulted in 140000 tokens. Please reduce the length of the messages.",
            {"code": "context_length_exceeded", "param": "messages"},
        ),
        Trouble.OVERLOADED: (503, "The engine is currently overloaded.", {"type": "server_error"}),
        Trouble.NO_TOOLS: (
            400,
            unsupported("tools"),
            {"code": "unsupported_parameter", "param": "tools"},
        ),
    }

    def error(self, status, message, **fields):
        blank = {"type": "invalid_request_error", "param": None, "code": None}
        return as_json({"error": {"message": message, **blank, **fields}}, status)

    def route(self, method, path, query, body):
        if (method, path) == ("GET", "/v1/models"):
            about = {"object": "model", "created": 1, "owned_by": "system"}
            return as_json({"object": "list", "data": [{"id": id, **about} for id in self.models]})
        if (method, path) == ("POST", self.path):
            return self.reply(path, body, body.get("model"))
        return None

    def check_settings(self, heard, effort_field):
        for name in heard.tools:
            require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), "Invalid 'tools[].name'")
        require(heard.body.get("tools") != [], "Invalid 'tools': empty array")
        require(
            heard.tools or "tool_choice" not in heard.body,
            "'tool_choice' is only allowed when 'tools' are specified.",
        )
        heard.must_call = heard.body.get("tool_choice") == "required"
        heard.temperature = heard.body.get("temperature")
        for name, is_refused in {
            "temperature": heard.temperature is not None and not self.takes_temperature,
            "tool_choice": heard.must_call and not self.takes_forced_call,
            effort_field: heard.effort and not self.efforts,
        }.items():
            decline_if(is_refused, unsupported(name), param=name, code="unsupported_parameter")
        if heard.effort:
            *most, last = (f"'{each}'" for each in self.efforts)
            decline_if(
                heard.effort not in self.efforts,
                f"Unsupported value: '{heard.effort}' is not supported with the '{heard.model}' "
                f"model. Supported values are: {', '.join(most)}, and {last}.",
                param=effort_field,
                code="unsupported_value",
            )
