"""The general words and numbers that `--redact all` keeps. Every other one gets a stand-in.

A word that a rule depends on must be added here; `tests/redaction/` checks that it was.
"""

STATUSES = (124, 200, 400, 401, 403, 404, 408, 429, 500, 502, 503, 504, 529, 32602)
"""Status codes of HTTP, of `timeout`, and of JSON-RPC for bad parameters, in ascending order."""

_GRAMMAR = """
a about after again all already an and any are as at back be been beyond by can cannot could couldn
did didn do does doesn don down e false for from further g has have haven if in is isn it later many
more most must next nil no none not nothing null of off ok on once one or out over past per please
re s same should still such t that the to too true under up was wasn well when whenever while with
yet you your zero
"""

_OF_FAILURE = """
aborted access acquire allowance allowed availability available backend bad balance billing budget
busy cap capacity closed connect connected connecting connection credit credits cycle daily database
deadline denied disconnected eai econnrefused econnreset emerg emergency err error errored errors
etimedout exceeded exception exceptions exhausted exist exit exited expired fail failed failing
fails failure failures fatal forbidden found fund funds gateway hang hard healthy hit host http
incorrect increase indicates insufficient internal invalid issue limit limited limiting limits lock
locked lost maintenance malformed mandatory max maximum means missing mode monthly network offline
operation overloaded payment period permission plan quota quotas rate reach reached recent refused
registered rejected required reset resource responding return returned server service shortly socket
spend spending spent stack subscription temporarily temporary throttle throttled throttling timed
timeout timeouts traceback trial unable unauthorised unauthorized unavailable undergoing unexpected
unknown unreachable unrecognised unrecognized upstream valid validation weekly window wrong
connectionerror exitcode ratelimit ratelimited returncode timedout timeouterror validationerror
"""

_OF_PROGRESS = """
added build building check complete completed completion container created creating currently data
deploying documents done empty end ended ends finish finished finishes hits init initialising
initializing item items job jobs match matched matches matching new output pending phase pod posted
process processing progress provisioning queued range ready recorded records rendering result
results row rows running saved scheduled sent starting state status succeeded success successful
successfully undefined underway updated wait waiting working written
"""

_OF_HARNESSES = """
action actions agent agentloop answer arg args argument arguments assistant automated block blocks
call called calling calls case compact compacted compaction conclude condensation condense condensed
conform continue conversation correct decode decoded decoding delegate deliver delivers detect
detected detection doom duplicate escalate exactly expected fenced field final follow form format
formats formatted formatting function give gives going hand handoff handover hook human identical
invocation invocations invoke json keep keyword last left loop looping make param parameter
parameters params parse parsed parser parsing positional property provide provides reminder repeat
repeated repeatedly repeating repeats reply report respond response responses returns run scratchpad
session solution specialist structured stuck submit submits submitted summaries summarise summarize
summarized summary switch tag tags task terminate terminates think thoughts transfer transfers
unparsable unparseable use used uses using value warn warning xml
blocked cancelled canceled consecutive due feedback interrupted need stop stopped upgrade want
"""

_OF_FAREWELLS = """
best bye care cheers day evening farewell goodbye pleasure see take thank thanks welcome wishes
"""

_OF_COUNTING = """
attempt attempts avg b col column date duration elapsed floor frame gb gib guid hour id ids
iteration iterations k kb kib latency level m mb mean median mib min mins minute minutes month ms ns
p50 p90 p95 p99 page paid pid position ppid receipt ref remain remaining remains request requests
retries retry round rounds sec second seconds secs sleep stamp step steps time times timestamp tmp
token tokens tries try turn turns us uuid x y z µs
context cost eta passed resets tests
"""

_OF_ARGUMENTS = """
account accounts amount amounts cmd code command commands comment customer customers description
dest destination email emails explanation file files intent justification key keys keystrokes name
names number numbers order orders path paths pattern price prices purpose queries query rationale
reason script sku skus sql ticket tickets title titles total totals url urls why
"""

_OF_SCHEMAS = """
additional anchor array boolean const contains default definitions defs dependencies dependent else
enum exclusive integer length minimum multiple nullable object prefix properties schema string then
unevaluated unique
"""

_OF_TRACES = """
1h 5m addition annotations anthropic api application auto base64 batch beta betas cache cached
candidates capped chat choice choices citations config content contents context continuation control
cost creation custom declarations definition details developer disabled document enabled encrypted
environment ephemeral fallback fast flex generation group guard image incomplete index input
instruction instructions interrupted jpeg joined jsonl layout list masked mcp media message messages
metadata model namespace note options parallel part parts pause payload pdf png priority prompt read
reasoning redacted reference refusal renamed role safe search sequence sequences signature single
source speed standard stop stopped stream strict system text thinking thought tier tool tools type
usage user users web wire without
demand geo global inference offpeak only optimized performance provisioned reserved scale throughput
traffic ultrafast unspecified
"""

_OF_FILES = """
csv gz har html js log md py sh tar toml ts txt yaml yml zip
"""

_OF_OTHER_LANGUAGES = """
bearbeitung cours cuota curso danke disponible en erneut erreichbar erreur erro errore fehler
gracias indisponibile indisponible indisponível kontingent läuft mais merci más nicht noch più plus
proceso resume resumen resumir résumé später tard tarde tardi verfügbar wieder zusammenfassen
zusammenfassung überlastet ошибка позже
"""

WORDS = frozenset(
    " ".join(
        (
            _GRAMMAR,
            _OF_FAILURE,
            _OF_PROGRESS,
            _OF_HARNESSES,
            _OF_FAREWELLS,
            _OF_COUNTING,
            _OF_ARGUMENTS,
            _OF_SCHEMAS,
            _OF_TRACES,
            _OF_FILES,
            _OF_OTHER_LANGUAGES,
        )
    ).split()
)
"""The words that are kept, in lower case."""

UNSPACED = """
しばらく エラー クォータ 余额不足 使用上限 再见 処理中 利用上限 处理中 失敗 失败 実行中 总结 排队
摘要 混雑 稍后 繁忙 要約 谢谢 超时 运行中 进行中 配额 错误 额度 오류
""".split()
"""Words that are kept even inside other text, since their scripts do not separate words."""
