"""Who may read the app. This runs before every page and every refresh."""

from collections.abc import Mapping, Sequence

import streamlit as st

from gpuledger.app.web.drawing import show_markup
from gpuledger.dashboards.kit.markup import answer
from gpuledger.models.settings.web import Web


def is_listed(name: str, allow: Sequence[str]) -> bool:
    """An entry is a whole name, or `*@domain`. Only ASCII letters fold, so no look-alike gets in."""
    name = name.encode().lower().decode()
    entries = {entry.encode().lower().decode() for entry in allow}
    user, _, domain = name.partition("@")
    return bool(user) and (name in entries or f"*@{domain}" in entries)


def claimed_names(token: Mapping[str, object], claim: str) -> list[str]:
    if claim == "email" and token.get("email_verified") in (False, "false"):
        return []
    value = token.get(claim)
    return [name for name in (value if isinstance(value, list | tuple) else [value]) if isinstance(name, str)]


def admit(web: Web) -> bool:
    """Whether to go on. If not, it has drawn the reason."""
    if web.proxy_header:
        names = st.context.headers.get_all(web.proxy_header)
        if len(names) != 1 or not names[0].strip():
            show_markup(
                answer("Open gpuledger through its login proxy.", "This request did not say who you are.")
            )
            return False
        if not web.allow:
            return True
    elif web.oidc:
        if not st.user.get("is_logged_in"):
            show_markup(answer("Log in to gpuledger.", "This app shows the reliability of a GPU fleet."))
            st.button("Log in", on_click=st.login, type="primary")
            return False
        names = claimed_names(st.user.to_dict(), web.oidc.claim)
    else:
        return True
    if any(is_listed(name, web.allow) for name in names):
        return True
    why = f"Ask whoever runs gpuledger to add {' or '.join(names[:3])} to its list."
    if web.oidc and not names:
        why = (
            f"Your provider gave no verified {web.oidc.claim} for you. "
            "Verify it there, or ask whoever runs gpuledger to check its claim and scopes."
        )
    show_markup(answer("You do not have access.", why))
    if web.oidc:
        st.button("Log out", on_click=st.logout)
    return False
