"""Who may use a server, and how much. The journal holds only hashes of keys and sessions."""

import hashlib
import re
import secrets
import time
from collections.abc import Iterable
from typing import Literal, TypeAlias, TypeVar

import msgspec

from journeyman.errors import NotFound, UsageError
from journeyman.journal import Journal
from journeyman.messages import Data

T = TypeVar("T")
Right: TypeAlias = Literal["chat", "approve", "trace"]
RIGHTS: tuple[Right, ...] = ("chat", "approve", "trace")
LINK_SECONDS, SESSION_SECONDS, MAX_SESSIONS = 3600, 7 * 86400, 100


class Key(Data, frozen=True):
    """`id` is the start of its hash. An operator's key has the tenant "", and sees all tenants."""

    id: str
    tenant: str
    rights: tuple[Right, ...]
    created: float
    revoked: bool = False


class Allowance(Data, frozen=True):
    """Requests a minute, and active runs."""

    rate: int = 1200
    concurrency: int = 100


class _Pass(Data, frozen=True):
    """A sign-in link or a session, which is only as good as the key with this hash."""

    key: str
    expires: float


class Keys:
    """The keys of the servers that use a journal.

    secret = await Keys(journal).create("acme", ["chat", "approve"])
    """

    def __init__(self, journal: Journal) -> None:
        self._store = journal.store

    async def create(self, tenant: str | None, rights: Iterable[Right] = ("chat",)) -> str:
        """A new key, which cannot be shown again. With `tenant=None` it is an operator's."""
        if unknown := set(rights := tuple(rights)) - set(RIGHTS):
            raise UsageError(f"The rights are {', '.join(RIGHTS)}, not {unknown.pop()!r}.")
        secret = f"jm_{secrets.token_urlsafe(32)}"
        owner, digest = "" if tenant is None else _checked(tenant), _hash(secret)
        await self._keep(f"key/{digest}", Key(digest[:12], owner, rights, time.time()))
        return secret

    async def all(self) -> list[Key]:
        return sorted((await self._kept("key/", Key)).values(), key=lambda key: key.created)

    async def revoke(self, id: str) -> None:
        """End a key, given its id or itself, and with it its sessions."""
        for name, key in (await self._kept("key/", Key)).items():
            if key.id in (id, _hash(id)[:12]):
                return await self._keep(name, msgspec.structs.replace(key, revoked=True))
        raise NotFound("There is no key with that id. `journeyman keys list` shows them.")

    async def allowance(self, tenant: str) -> Allowance:
        return await self._one(f"tenant/{_checked(tenant)}/", Allowance) or Allowance()

    async def allow(self, tenant: str, allowance: Allowance) -> None:
        await self._keep(f"tenant/{_checked(tenant)}/", allowance)

    async def by_secret(self, secret: str) -> Key | None:
        return await self._by_hash(_hash(secret))

    async def by_session(self, token: str) -> Key | None:
        return await self._by_hash(await self._holder("session", token))

    async def link(self, secret: str) -> str:
        """A token that signs the key in to the console once, within an hour."""
        return await self._issue("link", _hash(secret), LINK_SECONDS)

    async def operator_link(self) -> str | None:
        """The same for an operator's key that has all rights, if there is one."""
        for name, key in (await self._kept("key/", Key)).items():
            if not (key.tenant or key.revoked) and set(key.rights) == set(RIGHTS):
                return await self._issue("link", name.removeprefix("key/"), LINK_SECONDS)
        return None

    async def sign_in(self, token: str) -> str | None:
        """A session for a key or a link's token, if that is good."""
        holder = await self._holder("link", token)
        if holder:
            if await self._store.tally(f"link/{_hash(token)}", 0) > 1:  # a race for it was lost
                return None
            await self._store.keep(f"pass/link/{_hash(token)}", None)
        if not await self._by_hash(holder := holder or _hash(token)):
            return None
        return await self._issue("session", holder, SESSION_SECONDS)

    async def sign_out(self, token: str) -> None:
        await self._store.keep(f"pass/session/{_hash(token)}", None)

    async def _issue(self, kind: str, holder: str, seconds: float) -> str:
        passes = await self._kept(f"pass/{kind}/", _Pass)
        own = sorted((old.expires for old in passes.values() if old.key == holder), reverse=True)
        for name, old in passes.items():
            if old.expires < time.time() or old.expires in own[MAX_SESSIONS - 1 :]:
                await self._store.keep(name, None)
        token = secrets.token_urlsafe(32)
        await self._keep(f"pass/{kind}/{_hash(token)}", _Pass(holder, time.time() + seconds))
        return token

    async def _holder(self, kind: str, token: str) -> str | None:
        found = await self._one(f"pass/{kind}/{_hash(token)}", _Pass)
        return found.key if found and found.expires > time.time() else None

    async def _by_hash(self, digest: str | None) -> Key | None:
        key = await self._one(f"key/{digest}", Key)
        return key if key and not key.revoked else None

    async def _keep(self, name: str, value: Data) -> None:
        await self._store.keep(name, msgspec.json.encode(value))

    async def _kept(self, prefix: str, kind: type[T]) -> dict[str, T]:
        found = await self._store.kept(prefix)
        return {name: msgspec.json.decode(value, type=kind) for name, value in found.items()}

    async def _one(self, name: str, kind: type[T]) -> T | None:
        return (await self._kept(name, kind)).get(name)


def prefix_of(tenant: str) -> str:
    """What begins a tenant's names in the journal, and names its budget."""
    return f"@{tenant}:" if tenant else ""


def _hash(secret: str) -> str:
    """A key has 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()


def _checked(tenant: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,63}", tenant):
        raise UsageError(
            f"{tenant!r} will not do as a tenant. Use up to 64 small letters, digits, _, . and -."
        )
    return tenant
