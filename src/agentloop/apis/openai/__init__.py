"""OpenAI's Chat Completions and Responses APIs, with the quirks of compatible servers."""
