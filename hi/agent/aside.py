"""A request that hi makes for itself. Its words are not shown, and its tokens are counted."""

from hi.agent.events import AsideEnded, Emit
from hi.errors import HiError
from hi.llm.messages import Request
from hi.llm.provider import Provider, ReasoningDelta, StreamEvent, TextDelta


async def ask_aside(provider: Provider, request: Request, emit: Emit) -> str:
    """The whole answer. Raises HiError if there is none."""

    def emit_all_but_words(event: StreamEvent) -> None:
        if not isinstance(event, TextDelta | ReasoningDelta):
            emit(event)

    reply = await provider.complete(request, emit_all_but_words)
    emit(AsideEnded(reply.usage))
    if reply.is_cut or not reply.message.text.strip():
        raise HiError(f"the model's reply was {'cut off' if reply.is_cut else 'empty'}")
    return reply.message.text.strip()
