"""An app on a provider's real SDK that finds its own server: `python configured_agent.py API HOW`.

HOW is `default`, a URL to have in the code, or the name of a file to load as `.env`. With `!`
after the name, the file overrides the environment.
"""

import sys

from dotenv import load_dotenv

api, how = sys.argv[1:]
sys.tracebacklimit = 0
options = {}
if "://" in how:
    options = {"http_options": {"base_url": how}} if api == "gemini" else {"base_url": how}
elif how != "default":
    load_dotenv(how.rstrip("!"), override=how.endswith("!"))

try:
    if api == "anthropic":
        import foreign_agent

        print(foreign_agent.run("streaming", **options))
    else:
        from providers import agents

        style = {"openai-chat": "chat", "openai-responses": "responses"}.get(api, api)
        print(agents.run(f"{style}_streaming", **options))
except Exception as error:
    sys.exit(f"{type(error).__name__}: {error}")
