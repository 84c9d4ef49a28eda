"""Scripted HTTP services, written from the vendors' SDKs and docs rather than from hi's adapters.

Where a vendor lets a mistake pass and only answers worse for it, as with a seal from another of
its models, a service is stricter than the vendor.
"""

from tests.llm.services.anthropic import Anthropic
from tests.llm.services.chat import Chat, DeepSeek, GeminiChat, OpenRouter
from tests.llm.services.gemini import Gemini
from tests.llm.services.ollama import Ollama
from tests.llm.services.responses import Responses

PROTOCOLS = (OpenRouter, Responses, Anthropic, Gemini, Ollama)
"""One service for each protocol. Of those for Chat Completions, OpenRouter's has the most to it."""
DIALECTS = (Chat, DeepSeek, GeminiChat)
