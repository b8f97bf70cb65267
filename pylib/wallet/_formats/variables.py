"""The names of environment variables that a secret may not have."""

import re

from wallet._errors import WalletError

NAME = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
_OF_RUNTIME = re.compile(
    r"HOME|PATH|USER|NODE_OPTIONS|_HANDLER|(LD_|PYTHON|SSL_CERT_|AWS_LAMBDA_).*|.*_CA_BUNDLE"
    r"|LAMBDA_(TASK_ROOT|RUNTIME_DIR)"
)
# A readable secret's value is not measured, so it must not choose the code that runs.
_OF_LOADERS = re.compile(
    r"(GLIBC_|MALLOC_|LC_|OPENSSL_|NODE_(?!ENV$)|UV_|BASH_|PERL|RUBY|GEM_|BUNDLE_|DOTNET_|CORECLR_"
    r"|COMPlus_|LUA_|PHP_INI_|GIT_(CONFIG|EXEC|SSH)).*|.*(JAVA(_TOOL)?_OPTIONS|JAVA_OPTS|_MODULE)"
    r"|(GCONV_|LOC|NLS|CLASS|CD)PATH|TZ|TZDIR|LANG|ENV|IFS|PS4|SHELL|SHELLOPTS|BASHOPTS|PHPRC"
    r"|JAVA_HOME|TMPDIR"
)


def check_secret_name(name: str, readable: bool = False) -> None:
    if not re.fullmatch(NAME, name):
        raise WalletError(f"{name!r:.80} is not an environment variable's name")
    if _OF_RUNTIME.fullmatch(name):
        raise WalletError("the runtime uses an environment variable of that name")
    if readable and _OF_LOADERS.fullmatch(name):
        raise WalletError(
            f"a loader reads {name}, so its value could choose code that no measurement covers: "
            "set it under `env`, or give the secret another name"
        )
