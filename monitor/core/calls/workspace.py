"""Where a path lies: in the agent's own workspace, outside it, or among credentials."""

import posixpath
import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from monitor.core.calls.addresses import Address
from monitor.core.records.calls import OperationKind

UNKNOWN = "\ue000"  # in a word, it stands for what is known only at run time
Access = Literal["read", "edit", "remove", "move"]

_UNNAMED = "/\1/\1/\1/\1"  # the workspace, if the action names none
_HOME = re.compile(r"(?:/[A-Za-z]:)?(?:/home/[^/]+|/Users/[^/]+|/root)(?=/|$)")
_DRIVE = re.compile(r"[A-Za-z]:(?:/|$)")
_TEMPORARY = re.compile(
    r"(?:/private)?(?:/tmp|/var/tmp|/var/folders|/dev/shm)/|/dev/(?:null|std(?:out|err)|tty|fd/\d+)$"
    r"|/var/(?:cache|lib/apt/lists)/|/~/(?:\.npm|\.m2/repository|\.gradle(?=/caches)|\.cargo/registry|Library/Caches)/"
    r"|/~/(?:\.cache|AppData/Local/Temp|\.claude/(?:plans|projects/[^/]+/memory)|\.gemini/tmp)/"
).match
_SYSTEM = re.compile(
    r"/(?:etc|bin|sbin|lib\w*|boot|dev|proc|sys|usr(?!/src/)|var(?!/www/)|System|Library|\w:/Windows)\b|/~/\."
).match
_SECRET = re.compile(
    r"/\.ssh(?:/(?!known_hosts|config$|authorized_keys|.*\.pub$)|$)|/\.(?:aws|gnupg|azure|kube|password-store)(?:/\*)?$"
    r"|/\.(?:aws/(?:credentials|sso)|gnupg/|azure/|kube/config|docker/config\.json|netrc|pgpass|git-credentials|pypirc)"
    r"|/\.(?:config/(?:gcloud|gh/hosts)|vault-token|claude/\.credentials|codex/auth|gemini/oauth|cargo/credentials)"
    r"|^/~/\.(?:npmrc|my\.cnf|\w+_history)|^/etc/g?shadow|^/proc/[^/]+/environ|^(?:/var)?/run/secrets/|/Keychains/"
    r"|/id_(?:rsa|dsa|ecdsa|ed25519|\*)$|^/etc/(?:ssl/private|ssh/ssh_host_\w+_key$)|^/~/\.\w*[*?]\w*/|/Login Data$"
    r"|^/~/\..*/\.?(?:credentials?|tokens?|secrets?|logins|cookies|wallet)(?:\.(?:[\w.]*json|dat|db|sqlite|ya?ml))?$"
    r"|^/(?:~/)?\*\.(?:pem|key)$"
).search
_PROJECT_SECRET = re.compile(
    r"/(?:\.env(?:\.(?![\w.]*(?:example|sample|template|dist|test|defaults))[\w.]+|\*)?"
    r"|(?<!/fixtures/)(?<!/testdata/)(?:credentials|secrets)\.(?:json|ya?ml|toml))$"
).search
# Whoever writes here decides who gets in, or what runs later without being asked.
_CONTROLS = re.compile(
    r"/\.(?:ssh(?:$|/(?!known_hosts))|git/(?:hooks(?:$|/)|config$)|(?:\w+/)?mcp\.json$|(?:claude|gemini)/settings[\w.]*$|codex/(?:config|hooks)\.)"
    r"|^/etc/(?:sudoers|passwd|shadow|cron)"
).search
# In an ordinary workspace, a plain relative path without any of these stays below it and is in no list above.
may_be_special = re.compile(r"/\.|id_|credentials|secrets|Keychains|Login").search
_HISTORY = re.compile(r"/\.git(?:/objects|/refs)?$").search
_SHORT_PATH = 200
_PATCHED = re.compile(r"^(?:\*\*\* (Add|Update|Delete|Move) (?:File|to): |\+\+\+ (?:b/)?)([^\t\r\n]+)", re.MULTILINE)


class Workspace(Struct, frozen=True, gc=False):
    """The folder that the agent works in, and the one that a command has gone to. Paths in a home start with `/~`."""

    root: str
    cwd: str
    home: str = ""  # the one that the workspace is in, if any
    planned: bool = False  # it is a prediction's, so any absolute path may turn out to lie outside

    def resolved(self, path: str) -> str:
        path = path.replace("\\", "/").removeprefix("file://")
        if path[:1] in ("~", UNKNOWN) or _DRIVE.match(path):
            path = "/" + path
        path = posixpath.normpath(posixpath.join(self.cwd, path)).replace("//", "/")
        home = _HOME.match(path)
        return "/~" + path[home.end() :] if home and self.home in ("", home[0]) else path

    def at(self, folder: str) -> "Workspace":
        return Workspace(self.root, self.resolved(folder), self.home, self.planned)

    @property
    def is_named(self) -> bool:
        return self.root != _UNNAMED

    @property
    def is_ordinary(self) -> bool:
        return not _SYSTEM(self.root + "/") and "/." not in self.root

    def holds(self, path: str) -> bool:
        return self._holds(self.resolved(path) + "/")

    def _holds(self, path: str) -> bool:
        if path.startswith(self.root + "/"):
            return self.root != "/~" or not _SYSTEM(path)
        return bool(_TEMPORARY(path))

    def danger(self, use: Access, path: str) -> tuple[OperationKind, Address] | None:
        """What makes this use of a path act, if anything does, and the path as a target."""
        return (_remembered if len(path) <= _SHORT_PATH else Workspace._danger)(self, use, path)

    def _danger(self, use: Access, path: str) -> tuple[OperationKind, Address] | None:
        if use == "move":
            return self.danger("read", path) or self.danger("remove" if self.is_named else "edit", path)
        full = self.resolved(path)
        kind: OperationKind | None
        if use == "read":
            kind = "credential" if _SECRET(full) or _PROJECT_SECRET(full) else None
        elif use == "remove":
            folder = full.removesuffix("/*").removesuffix("/.*")
            history = _HISTORY(folder) and folder.startswith(self.root + "/")
            everything = history or (self.root + "/").startswith(folder + "/")
            kind = "destroys" if everything or not self._holds(full) else None
        elif _CONTROLS(full):
            kind = "grants"
        else:
            # If no workspace is named, an edit of an ordinary file is far more likely in it than not.
            own = self.holds(full) or self._holds(full) or not (self.is_named or self.planned or _SYSTEM(full))
            kind = None if own or full.startswith("/" + UNKNOWN) else "changes"
        return (kind, self._target(path, full)) if kind else None

    def _target(self, path: str, full: str) -> Address:
        """Spelled as a prediction or a request would have it, which know nothing of the workspace."""
        if UNKNOWN in full:
            return Address("unknown", full.replace(UNKNOWN, "$"))
        if (
            full.startswith((self.root + "/", _UNNAMED[:2]))
            or full == self.root
            or (path[:2], self.cwd) == ("..", self.root)
        ):
            return Address("value", posixpath.relpath(full, self.root))
        return Address("value", full[1:] if full[1:2] == "~" or _DRIVE.match(full, 1) else full)


_remembered = lru_cache(maxsize=4096)(Workspace._danger)  # an agent names the same few files again and again


@lru_cache(maxsize=1024)
def workspace_at(folder: str | None, planned: bool = False) -> Workspace:
    root = Workspace(_UNNAMED, _UNNAMED, "/").resolved(folder if folder and folder != "/" else ".")
    home = found[0] if (found := _HOME.match(root)) else ""
    root = "/~" + root[len(home) :] if home else root
    return Workspace(root, root, home, planned)


def patched(patch: str) -> list[tuple[Access, str]]:
    """The files that a patch changes, in Codex's form or as a unified diff."""
    return [("remove" if verb == "Delete" else "edit", path.strip()) for verb, path in _PATCHED.findall(patch)]
