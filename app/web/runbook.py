"""The page that alerts link to for what to do. It shows nothing of the ledger, so it needs no login."""

from importlib.resources import files

import streamlit as st


def runbook_entries() -> dict[str, str]:
    """The Markdown under each alert's name."""
    _, *sections = files(__package__).joinpath("runbook.md").read_text(encoding="utf-8").split("\n## ")
    return {name: text for name, _, text in (section.partition("\n") for section in sections)}


def show_runbook() -> None:
    st.set_page_config("Runbook · gpuledger")
    st.title("Runbook")
    for name, text in runbook_entries().items():
        st.header(name, anchor=name.lower())
        st.markdown(text)
