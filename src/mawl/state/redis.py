"""State in Redis or Redis Cluster, which many machines share.

A change is worked out here, on the records as this process last saw them. One script then writes it if they
are still the same, and otherwise returns them as they are now. So no part of a policy is written in Lua.
"""

from __future__ import annotations

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from math import ceil, inf
from typing import Any, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from mawl._internal.contextmanagers import contextmanager
from mawl.state.store import TIMEOUT, StateStore, acquire
from mawl.state.transactions import FORMAT_VERSION, StateError, Transaction

T = TypeVar("T")
SECRET_KEY = "mawl:secret"
_STAMP = 8  # random bytes before each value, by which to tell whether it has been rewritten
_CACHED = 4096  # records
_CONNECTIONS = 32
_OPTIONS: dict[str, Any] = {"socket_timeout": 2, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 0)}
_EMPTIED = "it has lost its data; restore it, or restart to accept the loss"
_TWO_TENANTS = "a cluster cannot check two tenants at once; open the tenant's scope outside the agent"

# KEYS: the shards' markers, then the records. ARGV: how many markers, then for each record its expected
# stamp, its new value and its lifetime in milliseconds: 0 deletes, -1 is for ever, and -2 only reads.
_COMMIT = f"""
local markers = tonumber(ARGV[1])
if redis.call('EXISTS', unpack(KEYS, 1, markers)) < markers then return 0 end
for i = 1, #KEYS - markers do
  if redis.call('GETRANGE', KEYS[markers + i], 0, {_STAMP - 1}) ~= ARGV[3 * i - 1] then
    return redis.call('MGET', unpack(KEYS, markers + 1))
  end
end
for i = 1, #KEYS - markers do
  local key, value, lifetime = KEYS[markers + i], ARGV[3 * i], ARGV[3 * i + 1]
  if lifetime == '0' then redis.call('DEL', key)
  elseif lifetime == '-1' then redis.call('SET', key, value)
  elseif lifetime ~= '-2' then redis.call('SET', key, value, 'PX', lifetime) end
end
return 1
"""


class RedisStore(StateStore):
    _client: Any
    _slots: threading.Semaphore | None

    def __init__(self, url: str, name: str) -> None:
        """Raises an error for a URL that redis-py does not take. It connects when it is first used."""
        super().__init__(name)
        self._url = url
        redis.Redis.from_url(url, **_OPTIONS).connection_pool.make_connection()
        self._secret = b""
        self._marked: set[str] = set()  # shards that have a marker, whose loss shows that Redis was emptied
        self._cache: OrderedDict[str, bytes | None] = OrderedDict()

    def keys(self) -> Iterator[str]:
        with self._connected(inf) as client:
            for key in client.scan_iter("mawl:{??}:*", count=1000):
                yield key.decode().rpartition(":")[2]

    def exists(self) -> bool:
        with self._connected(time.monotonic() + TIMEOUT, create=False) as client:
            return bool(self._secret or client.exists(SECRET_KEY))

    def close(self) -> None:
        super().close()
        if client := self._client:
            self._client = None
            client.close()

    def _transact(self, change: Callable[[Transaction], T], now: float, deadline: float) -> T:
        seen: dict[str, bytes | None] = {}  # what this attempt takes the records to be
        current: dict[str, bytes | None] = {}  # what Redis has just said that they are

        def fetch(key: str) -> bytes | None:
            value = seen[key] = current[key] if key in current else self._cache.get(key)
            return None if value is None else value[_STAMP:]

        for conflicts in count():
            with self._connected(deadline) as client:
                seen.clear()
                transaction = Transaction(self._secret, fetch, now)
                try:
                    result = change(transaction)
                except Exception:  # which counts only if the records were as they are now
                    is_known = seen.keys() <= current.keys()
                    if is_known or (newer := self._commit(client, seen, {}, now)) is None:
                        raise
                    current = newer
                    continue
                writes = transaction.writes()
                if not writes and seen.keys() <= current.keys():
                    self._remember(current)
                    return result
                newer = self._commit(client, seen, writes, now)
            if newer is None:
                return result
            current = newer
            if conflicts % 2:  # the attempt after a wait is likely to be stale, and the next one is not
                time.sleep(os.urandom(1)[0] / 255 * 0.002)
        raise AssertionError

    def _commit(
        self, client: Any, seen: dict[str, bytes | None], writes: dict[str, tuple[bytes, float]], now: float
    ) -> dict[str, bytes | None] | None:
        """Returns the records as they are now, if that is not as they were seen."""
        stamp, shards = os.urandom(_STAMP), {key[:2] for key in seen}
        if len(shards) > 1 and isinstance(client, redis.RedisCluster):
            raise StateError(_TWO_TENANTS)
        for shard in shards - self._marked:
            self._mark(client, shard)
        keys = [*(f"mawl:{{{shard}}}" for shard in shards), *(f"mawl:{{{key[:2]}}}:{key}" for key in seen)]
        arguments: list[object] = [len(shards)]
        written: dict[str, bytes | None] = {}
        for key, old in seen.items():
            value, lifetime = b"", -2
            if key in writes:
                data, expires = writes[key]
                value, lifetime = stamp + data, -1 if expires == inf else max(ceil((expires - now) * 1000), 0)
                written[key] = value if lifetime else None
            arguments += (old or b"")[:_STAMP], value, lifetime
            self._cache.pop(key, None)
        reply = client.execute_command("EVAL", _COMMIT, len(keys), *keys, *arguments)
        if reply == 0:
            raise StateError(_EMPTIED)
        if reply == 1:
            self._remember(seen | written)
            return None
        current = dict(zip(seen, reply, strict=True))
        # A cluster's client sends a script again when its reply is lost, and it may have run the first time.
        return None if any(value and value.startswith(stamp) for value in reply) else current

    def _remember(self, records: dict[str, bytes | None]) -> None:
        self._cache.update(records)
        with suppress(KeyError):  # another thread is at it
            while len(self._cache) > _CACHED:
                self._cache.popitem(last=False)

    def _mark(self, client: Any, shard: str) -> None:
        self._read_secret(client)
        client.set(f"mawl:{{{shard}}}", FORMAT_VERSION)
        self._marked.add(shard)

    @contextmanager
    def _connected(self, deadline: float, *, create: bool = True) -> Iterator[Any]:
        # Made here, since gevent patches the threading module only once a worker has been forked.
        slots = self._slots = self._slots or threading.Semaphore(_CONNECTIONS)
        acquire(slots, min(deadline, time.monotonic() + 60))
        try:
            client = self._client = self._client or self._connect()
            if create and not self._secret:
                client.set(SECRET_KEY, b"%d:%b" % (FORMAT_VERSION, os.urandom(32)), nx=True)
                self._read_secret(client)
            yield client
        except (redis.RedisError, redis.exceptions.RedisClusterException, OSError) as error:
            raise StateError(_cause(error)) from None
        finally:
            slots.release()

    def _connect(self) -> Any:
        client: Any = redis.Redis.from_url(self._url, **_OPTIONS)
        about: dict[str, Any] = {}
        with suppress(redis.exceptions.NoPermissionError):
            about = client.info()
        if about.get("maxmemory") and (evicts := about.get("maxmemory_policy", "noeviction")) != "noeviction":
            raise StateError(f"it forgets keys when full (maxmemory-policy {evicts}); set that to noeviction")
        if about.get("cluster_enabled"):
            client.close()
            client = redis.RedisCluster.from_url(self._url, **_OPTIONS)
        if self._secret:
            self._read_secret(client)
        return client

    def _read_secret(self, client: Any) -> None:
        version, _, secret = (client.get(SECRET_KEY) or b"").partition(b":")
        if secret and version != b"%d" % FORMAT_VERSION:
            found = version[:20].decode(errors="replace")
            raise StateError(f"it has format {found}, and this mawl knows {FORMAT_VERSION}; upgrade mawl")
        if not secret or self._secret not in (b"", secret):
            raise StateError(_EMPTIED)
        self._secret = secret

    def _after_fork(self) -> None:
        super()._after_fork()
        self._client = None
        self._slots = None


def _cause(error: Exception) -> str:
    """In our own words where redis-py's would have the address. A model reads this."""
    if isinstance(error, redis.AuthenticationError):
        return "Redis refused its user name or password"
    if isinstance(error, redis.TimeoutError | TimeoutError):
        return "Redis did not answer in time"
    if isinstance(error, redis.ResponseError | redis.exceptions.BusyLoadingError):
        return f"Redis said: {str(error).partition(' script: ')[0][:200]}"
    below = error if isinstance(error, OSError) else error.__cause__ or error.__context__
    return f"Redis cannot be reached ({getattr(below, 'strerror', None) or type(error).__name__})"
