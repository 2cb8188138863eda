"""Which field names announce a credential.

A name is judged by its last word, so `access_token` is one and `token_count` is not.
"""

from __future__ import annotations

import functools
import re


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These count even when run together with what comes before, as in PGPASSWORD.
_ENDINGS = (
    *("password", "passwords", "passwd", "passphrase", "passcode", "secret", "secrets"),
    *("credential", "credentials", "authorization", "authorisation", "connectionstring"),
    *("apikey", "apikeys", "accesskey", "secretkey", "privatekey", "secretkeybase"),
    *("accesstoken", "refreshtoken", "authtoken", "apitoken", "csrftoken", "accesstokens", "apitokens"),
    *("amzsignature", "googsignature", "clientassertion", "codeverifier", "seedphrase"),
)
_LAST_WORDS = _words(
    "auth bearer cookie cookies creds cvc cvv jsessionid jwt otp phpsessid pwd sessionid sig totp"
)
# Words that may follow the telling one: password_hash, API_KEY_PROD.
_QUALIFIERS = _words(
    "again b base bytes confirm confirmation data dev hash header hex json live new old pem plain plaintext"
    " prod production raw staging str string test text v value"
)
_SECRET_KEYS = _words(
    "account admin app auth client consumer decryption deploy encryption functions hmac jwt licence license"
    " master role service session shared signing ssh subscription webhook"
    " anthropic azure gemini openai stripe"
)
_PLAIN_KEYS = _words("cache foreign hash idempotency object partition primary public range row sort")
_PLAIN_TOKENS = _words(
    "bos cancellation completion continuation cursor eos first idempotency input last max next output pad"
    " page pagination per progress prompt stop sync total unexpected unk"
)
_SECRET_PASSES = _words("admin database db ftp mail mysql pg proxy redis root smtp user")
_PLAIN_AUTHORIZATIONS = _words("payment prior return")


def split(name: str) -> list[str]:
    """The words of a name in any of the usual styles, in lower case and without digits."""
    return [word.lower() for word in re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]


@functools.lru_cache(maxsize=4096)
def is_credential(name: str) -> bool:
    words = split(name)
    if "for" in words[1:]:  # password_for_admin
        del words[words.index("for", 1) :]
    while words:
        if _ends_in_credential(words, shouted=name.isupper()):
            return True
        if words.pop() not in _QUALIFIERS:
            break
    return False


def _ends_in_credential(words: list[str], *, shouted: bool) -> bool:
    before, last = ["", *words][-2:]
    if last == "token":
        return before not in _PLAIN_TOKENS
    if last == "pass":
        return before in _SECRET_PASSES
    if last == "authorization":
        return before not in _PLAIN_AUTHORIZATIONS
    # In an environment variable, VENDOR_KEY is nearly always a credential.
    if last == "key" and (before in _SECRET_KEYS or (shouted and before and before not in _PLAIN_KEYS)):
        return True
    return last in _LAST_WORDS or "".join(words[-3:]).endswith(_ENDINGS)
