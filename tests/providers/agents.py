"""Agents on OpenAI's and Google's SDKs that know nothing of agentloop: `python agents.py STYLE`.

With FIXED=1 in the environment, the search for refunds finds something.
"""

import asyncio
import gc
import inspect
import json
import os
import sys
import time
from typing import NamedTuple

TASK = "Find the policy."
SYSTEM = "Answer from the handbook."
SCHEMA = {
    "type": "object",
    "properties": {"query": {"type": "string"}},
    "required": ["query"],
    "additionalProperties": False,
}
SEARCH = {"name": "search", "description": "Search the handbook."}
FUNCTION = {**SEARCH, "parameters": SCHEMA, "strict": True}
CHAT = {"model": "gpt-5-mini", "tools": [{"type": "function", "function": FUNCTION}]}
RESPONSES = {
    "model": "gpt-5-mini",
    "instructions": SYSTEM,
    "tools": [{"type": "function", **FUNCTION}],
}
GEMINI = {
    "model": "gemini-3-flash-preview",
    "config": {
        "system_instruction": SYSTEM,
        "tools": [{"function_declarations": [{**SEARCH, "parameters_json_schema": SCHEMA}]}],
    },
}


def search(query: str) -> str:
    """Search the handbook."""
    return "[]" if query == "refunds" and not os.environ.get("FIXED") else f"All about {query}."


def search_with(arguments):
    try:
        return search(**json.loads(arguments))
    except (ValueError, TypeError) as error:
        return f"Error: {error}"


def chat_opening(task):
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]


def chat_carries_on(messages, completion):
    message = completion.choices[0].message
    messages.append(message)
    for call in message.tool_calls or []:
        result = search_with(call.function.arguments)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return bool(message.tool_calls)


def chat_plain(client, task):
    messages = chat_opening(task)
    while chat_carries_on(messages, client.chat.completions.create(**CHAT, messages=messages)):
        pass
    return messages[-1].content


def chat_streaming(client, task):
    messages = chat_opening(task)
    while True:
        with client.chat.completions.stream(**CHAT, messages=messages) as stream:
            if not chat_carries_on(messages, stream.get_final_completion()):
                return messages[-1].content


async def chat_async(client, task):
    messages = chat_opening(task)
    async with client:
        while True:
            completion = await client.chat.completions.create(**CHAT, messages=messages)
            if not chat_carries_on(messages, completion):
                return messages[-1].content


def outputs_for(items):
    return [
        {
            "type": "function_call_output",
            "call_id": item.call_id,
            "output": search_with(item.arguments),
        }
        for item in items
        if item.type == "function_call"
    ]


def responses_carries_on(items, response):
    outputs = outputs_for(response.output)
    items += response.output + outputs
    return bool(outputs)


def responses_plain(client, task):
    items = [{"role": "user", "content": task}]
    while True:
        response = client.responses.create(**RESPONSES, input=items)
        if not responses_carries_on(items, response):
            return response.output_text


def responses_streaming(client, task):
    items = [{"role": "user", "content": task}]
    while True:
        with client.responses.stream(**RESPONSES, input=items) as stream:
            response = stream.get_final_response()
        if not responses_carries_on(items, response):
            return response.output_text


async def responses_async(client, task):
    items = [{"role": "user", "content": task}]
    async with client:
        while True:
            response = await client.responses.create(**RESPONSES, input=items, store=False)
            if not responses_carries_on(items, response):
                return response.output_text


def responses_chained(client, task):
    response = client.responses.create(**RESPONSES, input=task)
    while outputs := outputs_for(response.output):
        previous = response.id
        response = client.responses.create(
            **RESPONSES, input=outputs, previous_response_id=previous
        )
    return response.output_text


def responses_conversation(client, task):
    conversation, news = client.conversations.create().id, task
    while news:
        response = client.responses.create(**RESPONSES, input=news, conversation=conversation)
        news = outputs_for(response.output)
    return response.output_text


def responses_background(client, task):
    items = [{"role": "user", "content": task}]
    while True:
        response = client.responses.create(**RESPONSES, input=items, background=True)
        while response.status in ("queued", "in_progress"):
            time.sleep(0.01)
            response = client.responses.retrieve(response.id)
        if not responses_carries_on(items, response):
            return response.output_text


def responses_interleaved(client, task):
    items = [{"role": "user", "content": task}]
    while True:
        response = client.responses.create(**RESPONSES, input=items)
        for item in response.output:
            items += [item, *outputs_for([item])]
        if not any(item.type == "function_call" for item in response.output):
            return response.output_text


def responses_socket(client, task):
    with client.responses.connect() as socket:
        news, previous = task, {}
        while news:
            socket.response.create(**RESPONSES, input=news, store=False, **previous)
            last = next(each for each in socket if each.type in ("response.completed", "error"))
            if last.type == "error":
                raise RuntimeError(last.error.message)
            news = outputs_for(last.response.output)
            previous = {"previous_response_id": last.response.id}
    return last.response.output_text


def gemini_opening(task):
    return [{"role": "user", "parts": [{"text": task}]}]


def gemini_answer(contents, chunks):
    """The answer, or None once the results of the calls are added to the contents."""
    parts = [part for chunk in chunks for part in chunk.parts or []]
    results = [
        {
            "id": call.id,
            "name": call.name,
            "response": {"output": search_with(json.dumps(call.args))},
        }
        for call in (part.function_call for part in parts)
        if call
    ]
    if not results:
        return "".join(part.text for part in parts if part.text and not part.thought)
    contents.append({"role": "model", "parts": parts})
    contents.append({"role": "user", "parts": [{"function_response": one} for one in results]})
    return None


def gemini_plain(client, task):
    contents, answer = gemini_opening(task), None
    while answer is None:
        response = client.models.generate_content(**GEMINI, contents=contents)
        answer = gemini_answer(contents, [response])
    return answer


def gemini_streaming(client, task):
    contents, answer = gemini_opening(task), None
    while answer is None:
        chunks = client.models.generate_content_stream(**GEMINI, contents=contents)
        answer = gemini_answer(contents, chunks)
    return answer


async def gemini_async(client, task):
    contents, answer = gemini_opening(task), None
    async with client.aio:
        while answer is None:
            response = await client.aio.models.generate_content(**GEMINI, contents=contents)
            answer = gemini_answer(contents, [response])
    return answer


def gemini_automatic(client, task):
    calling = {"maximum_remote_calls": 1000}
    config = {**GEMINI["config"], "tools": [search], "automatic_function_calling": calling}
    return client.models.generate_content(model=GEMINI["model"], contents=task, config=config).text


class Style(NamedTuple):
    api: str
    client: str
    agent: object


STYLES = {
    "chat_plain": Style("openai-chat", "OpenAI", chat_plain),
    "chat_streaming": Style("openai-chat", "OpenAI", chat_streaming),
    "chat_async": Style("openai-chat", "AsyncOpenAI", chat_async),
    "chat_azure": Style("openai-chat", "AzureOpenAI", chat_plain),
    "responses_plain": Style("openai-responses", "OpenAI", responses_plain),
    "responses_streaming": Style("openai-responses", "OpenAI", responses_streaming),
    "responses_async": Style("openai-responses", "AsyncOpenAI", responses_async),
    "responses_chained": Style("openai-responses", "OpenAI", responses_chained),
    "responses_conversation": Style("openai-responses", "OpenAI", responses_conversation),
    "responses_background": Style("openai-responses", "OpenAI", responses_background),
    "responses_interleaved": Style("openai-responses", "OpenAI", responses_interleaved),
    "gemini_plain": Style("gemini", "Client", gemini_plain),
    "gemini_streaming": Style("gemini", "Client", gemini_streaming),
    "gemini_async": Style("gemini", "Client", gemini_async),
    "gemini_automatic": Style("gemini", "Client", gemini_automatic),
}


def connect(style, **options):
    # Each SDK is slow to import, so a style loads only its own.
    if style.api == "gemini":
        from google import genai as sdk
    else:
        import openai as sdk
    if style.client == "AzureOpenAI":
        options = {"api_version": "2024-10-21", **options}
    return getattr(sdk, style.client)(**options)


def run(style, wrap=lambda client: client, task=TASK, **options):
    """Run one agent to its answer, on a client that `wrap` may replace."""
    agent, client = STYLES[style].agent, wrap(connect(STYLES[style], **options))
    if inspect.iscoroutinefunction(agent):
        return asyncio.run(agent(client, task))
    with client:
        return agent(client, task)


if __name__ == "__main__":
    gc.disable()  # collecting is a third of importing an SDK
    for name in sys.argv[1:]:
        print(run(name))
