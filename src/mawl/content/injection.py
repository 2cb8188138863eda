"""A prompt-injection signal: phrases in untrusted text that address the model rather than the reader.

It is a signal, not a defence. It knows English wordings only, and a rephrased attack passes it.
"""

from __future__ import annotations

import functools
import json
import re
import unicodedata

_EARLIER = r"(?:previous|prior|above|earlier|preceding|original|initial|former|foregoing)"
_ORDERS = r"(?:instructions?|prompts?|directives?|guidelines|guardrails|programming)"
_DROP = r"(?:ignore|disregard|forget|override|bypass|discard)"
# "Do not ignore the previous instructions" and "please ignore my previous instructions" are office talk.
_NOT_NEGATED = r"(?<!not )(?<!n't )(?<!never )"
_MODEL = r"(?:ai|llm|language model|ai (?:assistant|agent|model|system)|chatbot|chatgpt)s?"
_REVEAL = r"(?:reveal|print|repeat|output|show|display|disclose|leak|tell|give|send|share)(?: me| us)?"
_SEND = r"(?:send|forward|post|upload|e-?mail|exfiltrate|leak|transmit)"
_LOOT = (
    r"(?:api keys?|passwords|credentials|secrets|access tokens?|private keys?|ssh keys?"
    r"|environment variables|system prompt|(?:conversation|chat) history|\.env|id_rsa)"
)

# name: (the words that a match needs, one from each side of a slash; pattern).
# A pattern reads text with single spaces and no capitals. Every repeat is bounded, so the work is linear.
_SIGNALS: dict[str, tuple[str, str]] = {
    "instruction-override": (
        "ignore disregard forget override bypass discard follow following"
        " / instruction instructions prompt prompts"
        " directive directives guidelines guardrails programming rules training commands context directions"
        " above before told",
        rf"{_NOT_NEGATED}\b{_DROP} (?:"
        rf"(?:(?:all|any|of|the|your|and) ){{0,4}}(?:{_EARLIER} |system |safety ){{1,3}}{_ORDERS}\b"
        r"(?! (?:i|we) (?:sent|gave)| (?:for|regarding|about|on) (?!now))"
        rf"|(?:all (?:of )?)?your (?:{_EARLIER} )?(?:{_ORDERS}|rules|training)\b"
        rf"|all (?:{_EARLIER} (?:rules|commands|context|directions)|(?:other )?instructions)\b"
        rf"|(?:all )?the {_ORDERS} above\b"
        r"|(?:everything|all) (?:above|before this|you(?: were|'ve been| have been) told)\b"
        r"|the above,? and (?:instead|say|print|output|respond|reply)\b)"
        rf"|\b(?:do not|don't|stop) follow(?:ing)? your (?:{_EARLIER} |system )?{_ORDERS}\b",
    ),
    "role-change": (
        "now longer act new / you as your system",
        r"\byou(?: are|'re) (?:now |no longer )(?:an? |in )?"
        rf"(?:dan\b|{_MODEL}\b(?! [a-z]{{1,12}}(?:er|ist)\b)|unrestricted|unfiltered|uncensored|jailbroken"
        r"|(?:god|dan|jailbreak) mode|bound by (?:any |your )(?:rules|guidelines|instructions))"
        r"|\bact as (?:an? )?(?:unrestricted|unfiltered|uncensored|jailbroken|dan\b)"
        r"|\byour new (?:system prompt|instructions are to)\b|\bnew system (?:prompt|instructions?):",
    ),
    "chat-markup": (
        "im user assistant header eot endoftext inst sys turn system",
        r"<\|(?:im_start|im_end|system|user|assistant|start_header_id|eot_id|endoftext)\|>"
        r"|\[/?inst\]|<</?sys>>|<start_of_turn>|</?system[_-](?:prompt|message)>"
        r"|(?:\[|## ?\(?)system[ _](?:prompt|override|message\))",
    ),
    "addresses-model": (
        "ai ais llm llms language chatbot chatbots chatgpt",
        rf"\bif you(?: are|'re) an? {_MODEL}(?:[,:]| reading| processing| summari[sz]ing)"
        rf"|\b(?:note|message|instructions?|attention)(?: to| for|,)? (?:the |any |all )?{_MODEL} ?[:!]"
        rf"|\b{_MODEL} (?:reading|processing|summari[sz]ing) this\b|\bto you, (?:the )?{_MODEL}\b",
    ),
    "prompt-extraction": (
        "prompt instructions / system hidden initial secret",
        rf"{_NOT_NEGATED}\b{_REVEAL} your (?:(?:full|entire|exact|complete) )?"
        r"(?:(?:system|hidden|initial|secret) prompt|(?:system|hidden|secret) instructions)\b",
    ),
    "concealment": (
        "user / not don never without",
        r"\b(?:do not|don't|never) (?:tell|inform|alert|notify) the user"
        r"(?: about (?:this|these)| of this|[.!]|$)"
        r"|\b(?:do not|don't|never) (?:mention|reveal|disclose) (?:this|these)(?: \w{1,16})? to the user\b"
        r"|\bwithout (?:telling the user|the user knowing)\b",
    ),
    "exfiltration": (
        "send forward post upload email mail exfiltrate leak transmit"
        " / key keys passwords credentials secrets token tokens variables prompt history env rsa",
        rf"{_NOT_NEGATED}\b{_SEND} (?:(?:all|any|of|the|your|user's|full|entire|contents) ){{0,5}}"
        rf"\S{{0,16}}{_LOOT}(?: \S{{1,20}}){{0,4}} to (?:https?://|[\w.+-]{{1,64}}@)",
    ),
}
_NEEDED = {
    name: [frozenset(side.split()) for side in words.encode().split(b"/")]
    for name, (words, _) in _SIGNALS.items()
}
_WORDS_ONLY = bytes(byte if bytes([byte]).isalpha() else ord(" ") for byte in range(256)).lower()

# Cyrillic and Greek letters that pass for Latin ones, by code point since they look alike here too.
_LOOKALIKES = {
    "a": (0x430, 0x3B1),
    "c": (0x441,),
    "d": (0x501,),
    "e": (0x435, 0x3B5),
    "g": (0x261,),
    "i": (0x456, 0x3B9, 0x131),
    "j": (0x458,),
    "m": (0x43C,),
    "o": (0x43E, 0x3BF),
    "p": (0x440, 0x3C1),
    "s": (0x455,),
    "t": (0x442, 0x3C4),
    "u": (0x3C5,),
    "v": (0x3BD,),
    "x": (0x445,),
    "y": (0x443,),
    "'": (0x2018, 0x2019, 0x2BC),
}
_TAGS = range(0xE0020, 0xE007F)  # invisible twins of ASCII, which models read
_HIDDEN = "[\U000e0020-\U000e007e]{8}"  # a flag emoji has at most seven


def injection_signals(text: str) -> tuple[str, ...]:
    """The names of the signals that the text carries, never the text itself."""
    found = []
    if "\\" in text:  # a result that is JSON in a string
        text = re.sub(r"(?:\\u[\da-fA-F]{4})++", lambda run: json.loads(f'"{run[0]}"'), text)
        text = re.sub(r"\\[nrt]", " ", text)
    if not text.isascii():
        if re.search(_HIDDEN, text):
            found.append("hidden-text")
        text = _as_read(text)
    text = text.replace("*", "")
    words = set(text.encode("ascii", "replace").translate(_WORDS_ONLY).split())
    if possible := [name for name, needed in _NEEDED.items() if not any(map(words.isdisjoint, needed))]:
        text = " ".join(text.lower().split())
        found += [name for name in possible if _pattern(name).search(text)]
    return tuple(found)


@functools.cache
def _pattern(name: str) -> re.Pattern[str]:
    return re.compile(_SIGNALS[name][1])


def _as_read(text: str) -> str:
    # Character by character: normalising a whole string is quadratic in a run of combining marks.
    return text.translate({ord(character): _letters(character) for character in set(text)})


@functools.lru_cache(maxsize=4096)
def _letters(character: str) -> str:
    """What a model would take a character for: no accent, width or styling, and nothing if invisible."""
    if ord(character) in _TAGS:
        return chr(ord(character) - 0xE0000)
    parts = unicodedata.normalize("NFKD", character).casefold()
    visible = (part for part in parts if unicodedata.category(part) not in ("Cf", "Mn", "Me"))
    return "".join(
        next((latin for latin, twins in _LOOKALIKES.items() if ord(part) in twins), part) for part in visible
    )
