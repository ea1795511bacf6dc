"""Every limit that decides whether a run is a runaway, apart from the weights in `scoring.py`."""


class Thresholds:
    # Memory
    window = 128
    """How many calls and turns are remembered, at least."""
    compared_calls = 12
    """A call is compared with this many of the latest calls."""
    compared_messages = 16
    """A reply, or what is said back to it, is compared with this many of the latest messages."""
    searched_results = 8
    """A call's target is listed if it is in this many of the latest new results and requests."""
    kept_characters = 16_000
    """This many characters at each end of a long text are kept. Its middle is compared by hash."""

    # Calls and replies
    long_call = 100
    """Arguments with this many characters hold content, such as a file or a script."""
    redraft_share = 0.5
    """A long call is a redraft if at most this share of it is in new lines."""
    varied_share = 0.85
    """A prose query is a variation of an earlier one if at most this share of its words are new."""
    redraft_word_share = 0.25
    """A long call under 300 bytes is also a redraft if at most this share of its words are new."""
    attempt_turns = 3
    """Edits this soon after a check that came out as before are attempts to change its outcome."""
    listed_words = 4
    """A call is one of a list only if it differs from the calls before by this few words."""
    few_words = 7
    """A reply with at most this many new words is a variation of an earlier one."""
    familiar_share = 0.2
    """A person says nothing new if at most this share of the words, and only a few, are new."""
    decay_ratio = 14
    """A reply has decayed if its last 2,000 bytes compress to less than one part in this many."""

    # Results
    short_text = 600
    """A longer result is judged by its two ends, and compared by line rather than by word."""
    receipt_words = 5
    """A result with fewer words is a receipt, which different calls may well share."""
    long_answer = 100
    """A longer result is a document, which a new call can only have read again."""
    long_notice = 200
    """A receipt, a farewell or a harness's notice is recognised within this many characters."""
    new_share = 0.15
    """A call's result is nearly the same as its last if at most this share has new words."""
    compared_lines = 12
    """This many of the lines that changed are compared word by word, and number by number."""
    steady_moves = 6
    """A number that has turned back is advancing again after this many moves one way."""
    quick_checks, slow_checks, slow_seconds = 20, 100, 30
    """This many unchanged checks make a stall, under and over this many seconds apart."""
    surely_waiting_seconds = 120
    """Checks this far apart are a wait, however the result is worded."""

    # Stalls
    deepest, relief = 4, 0.5
    """On progress, the pressure becomes `min(pressure, deepest * limit) / 2 - relief`."""
    final_phase = 12
    """How many of a stall's last turns decide its cause."""
    some, most, nearly_all = 0.24, 0.45, 0.7
    """The shares of those turns, or of their calls, that a rule may ask for."""
    suspect_share = 0.5
    """Pressure of this share of a stall's limit suggests that a loop has begun, or begun again."""

    # Endings
    recent_turns = 8
    """An unfinished run is judged by this many of its last turns."""
    flood = 5
    """This many equal calls, with equal results, make a last reply suspect."""
    rejections = 3
    """A harness that gave up after this many refused replies or requests ended a runaway."""
    forced_turns = 3
    """This many turns with no way to stop make an unfinished run a runaway."""
    opening_failures = 100
    """Many jobs may send one opening request, so the guard lets it fail this many times more."""
    passing_failures = 2
    """A later request with a transient error may fail this many times more, as SDKs also retry."""
    hung_seconds = 60
    """A tool or a request that took this long hung, as did one that took half of a deadline."""
