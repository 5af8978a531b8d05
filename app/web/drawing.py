"""Drawing a page's blocks with Streamlit. Data goes only where Streamlit reads no Markdown."""

from collections.abc import Iterable
from functools import partial
from urllib.parse import parse_qsl, urlsplit
from zlib import crc32

import streamlit as st
from markupsafe import Markup

from gpuledger.app.web.downloads import show_download
from gpuledger.dashboards.kit.blocks import Block, Chart, Code, Columns, Control, Toolbar
from gpuledger.dashboards.kit.downloads import Download
from gpuledger.dashboards.kit.table import Table
from gpuledger.dashboards.kit.view import View


def show_markup(markup: Markup) -> None:
    if markup:
        st.html(f'<div class="gl">{markup}</div>')


def show(view: View, blocks: Iterable[Block]) -> None:
    for block in blocks:
        match block:
            case Table():
                _table(view, block)
            case Chart():
                _chart(view, block)
            case Code():
                st.code(
                    block.text,
                    language=None,
                    wrap_lines=True,
                    height=260 if len(block.text) > 900 else "content",
                )
            case Toolbar():
                with st.container(horizontal=True, vertical_alignment="bottom"):
                    for item in block.items:
                        show_control(item) if isinstance(item, Control) else show_download(view, item)
            case Columns():
                for column, inner in zip(
                    st.columns(len(block.columns), gap="large"), block.columns, strict=True
                ):
                    with column:
                        show(view, inner)
            case _:
                show_markup(block)


def _table(view: View, table: Table) -> None:
    with st.container(gap=None):
        show_markup(table.html(view))
        if not table.rows:
            return
        with st.container(horizontal=True, horizontal_alignment="right", vertical_alignment="center"):
            show_markup(table.footer(view))
            as_csv = table.download or Download("CSV", table.file_name(view), table.csv)
            show_download(view, as_csv, is_minor=True)


def _chart(view: View, chart: Chart) -> None:
    # A new key for each link, so that no zoom or selection outlives its view.
    key = f"chart_{chart.key}_{crc32(view.here().encode())}"

    def follow_link() -> None:
        for point in st.session_state[key]["selection"]["points"][:1]:
            target = point["customdata"]
            st.query_params.from_dict(
                dict(parse_qsl(urlsplit(target if isinstance(target, str) else target[0]).query))
            )

    options = {"displayModeBar": False}
    if chart.is_clickable:
        st.plotly_chart(chart.figure, key=key, config=options, on_select=follow_link, selection_mode="points")
    else:
        st.plotly_chart(chart.figure, key=key, config=options)


def _write_to_url(control: Control, key: str) -> None:
    value = st.session_state[key]
    text = "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value).strip()
    kept = {
        name: each
        for name, each in st.query_params.items()
        if name not in (control.parameter, *control.clears)
    }
    st.query_params.from_dict(kept | ({control.parameter: text} if text else {}))


def show_control(control: Control) -> None:
    """Draw one input.

    The URL is the only state: it sets the widget on each run, and a change goes straight back to it.
    """
    key = f"control_{control.parameter}"
    st.session_state[key] = float(control.value) if control.kind == "number" else control.value
    changed = partial(_write_to_url, control, key)
    names, shown, width = list(control.options), control.options.__getitem__, control.width
    match control.kind:
        case "select":
            st.selectbox(control.label, names, format_func=shown, key=key, on_change=changed, width=width)
        case "slider":
            st.select_slider(control.label, names, format_func=shown, key=key, on_change=changed)
        case "text":
            st.text_input(control.label, placeholder=control.hint, key=key, on_change=changed, width=width)
        case "number":
            least, most, step = map(float, control.bounds)
            # A value from the settings may lie outside the control's bounds.
            least, most = min(least, float(control.value)), max(most, float(control.value))
            st.number_input(
                control.label, least, most, step=step, format="%g", key=key, on_change=changed, width=165,
                help=control.hint,
            )  # fmt: skip
