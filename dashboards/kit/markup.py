"""The pieces of HTML. `Markup.format` escapes whatever is not itself Markup, so data stays text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup, escape

from gpuledger.dashboards.charts.palette import CAUSE_COLOURS, MUTED
from gpuledger.models.text.tabular import NONE_KNOWN

Tone = Literal["good", "bad", "warn", "plain"]


def joined(parts: Iterable[object], separator: str = "") -> Markup:
    return Markup(separator).join(map(escape, parts))


def link(text: object, target: str | None, *, keeps_scroll: bool = False) -> Markup:
    if target is None:
        return escape(text)
    return Markup('<a href="{}" data-go="{}">{}</a>').format(target, "stay" if keeps_scroll else "top", text)


def swatch(colour: str) -> Markup:
    return Markup('<i class="swatch" style="background:{}"></i>').format(colour)


def cause_label(cause: str) -> Markup:
    return Markup('<span class="whole">{}{}</span>').format(swatch(CAUSE_COLOURS.get(cause, MUTED)), cause)


def badge(text: str, tone: Tone) -> Markup:
    return Markup('<span class="badge {}">{}</span>').format(tone, text)


def raw(text: object) -> Markup:
    return Markup("<code>{}</code>").format(text)


def prose(text: str) -> Markup:
    """Text whose `commands` stand in backticks."""
    if isinstance(text, Markup):
        return text
    return joined(raw(part) if index % 2 else part for index, part in enumerate(text.split("`")))


def answer(sentence: str, detail: str = "", back: tuple[str, str] | None = None) -> Markup:
    """The top of every page."""
    return Markup('<header class="answer">{}<h1>{}</h1><p>{}</p></header>').format(
        link(f"← {back[0]}", back[1]) if back else "", sentence, detail
    )


def heading(title: str, caption: str = "") -> Markup:
    return Markup('<div class="heading"><h2>{}</h2><p>{}</p></div>').format(title, prose(caption))


def note(text: str) -> Markup:
    return Markup('<p class="note">{}</p>').format(prose(text))


def notice(text: str, tone: Tone = "plain") -> Markup:
    return Markup('<div class="notice {}">{}</div>').format(tone, prose(text))


@dataclass(frozen=True)
class Card:
    label: str
    value: str
    detail: str = ""
    target: str | None = None
    status: Markup | None = None


def cards(*items: Card) -> Markup:
    parts = []
    for card in items:
        body = Markup(
            '<span class="label">{}{}</span><strong class="{}">{}</strong><span class="detail">{}</span>'
        ).format(
            card.label,
            card.status or "",
            "long" if len(escape(card.value).striptags()) > 14 or card.value == NONE_KNOWN else "",
            card.value,
            card.detail,
        )
        parts.append(link(body, card.target) if card.target else Markup("<div>{}</div>").format(body))
    return Markup('<div class="cards">{}</div>').format(joined(parts))


def tabs(targets: Mapping[str, str], current: str, kind: str = "tabs") -> Markup:
    items = (
        Markup('<a href="{}" data-go="{}" aria-current="{}">{}</a>').format(
            target, "top" if kind == "pages" else "stay", "page" if name == current else "false", name
        )
        for name, target in targets.items()
    )
    return Markup('<nav class="{}">{}</nav>').format(kind, joined(items))


def facts(pairs: Mapping[str, object]) -> Markup:
    items = (
        Markup("<dt>{}</dt><dd>{}</dd>").format(name, value)
        for name, value in pairs.items()
        if value not in (None, "")
    )
    return Markup('<dl class="facts">{}</dl>').format(joined(items))


def bar(share: float, colour: str) -> Markup:
    return Markup('<span class="bar"><i style="width:{:.1f}%;background:{}"></i></span>').format(
        100 * share, colour
    )


def legend(entries: Sequence[tuple[str, str]]) -> Markup:
    items = (
        Markup('<span class="whole">{}{}</span>').format(swatch(colour), name) for name, colour in entries
    )
    return Markup('<p class="legend">{}</p>').format(joined(items, " "))
