"""Someone else's risk scores, to backtest beside ours. They are not stored."""

from collections import defaultdict
from datetime import datetime

from gpuledger.ingest.io.files import InputFile
from gpuledger.ingest.landing import Landing
from gpuledger.ingest.options import ReadOptions
from gpuledger.ingest.reloading import Reload
from gpuledger.ingest.sources.spreadsheet.cells import Times, number_in, text_of
from gpuledger.ingest.sources.spreadsheet.layout import HOST_NAMES, Layout
from gpuledger.ingest.sources.spreadsheet.text import read_table
from gpuledger.ingest.store.spool import Spool
from gpuledger.models.errors import Refusal
from gpuledger.models.ledger.loads import new_load

LAYOUT = Layout(
    "a table of scores",
    {"cutoff": "as of, date, time", "host": HOST_NAMES, "score": "risk, risk score, probability"},
    [["cutoff"], ["host"], ["score"]],
)


def read_scores(file: InputFile, options: ReadOptions) -> tuple[dict[datetime, dict[str, float]], list[str]]:
    """Scores by cut-off and host, and notices. One bad row refuses the file: it would shift every rank."""
    scores: dict[datetime, dict[str, float]] = defaultdict(dict)
    landing = Landing(Reload(new_load("scores", file.name, None, {}), options), Spool())
    rows = read_table(file, LAYOUT, landing)
    times = Times(rows, ["cutoff"], landing)
    for row in rows:
        try:
            cutoff, host = times.read(row, "cutoff"), text_of(row, "host")
            if cutoff is None or host is None:
                raise ValueError("the cut-off or the host is empty")
            if text := text_of(row, "score"):
                score = number_in(text, "score")
                if scores[cutoff].setdefault(host, score) != score:
                    raise ValueError(f"{host} already has another score at this cut-off")
        except ValueError as error:
            landing.reject(row.line, str(error), row.text)
    if landing.rejects:
        raise Refusal(f"Line {landing.rejects[0]['line']}: {landing.rejects[0]['reason']}. Correct it.")
    if not scores:
        raise Refusal("It holds no score. Give it rows of cutoff, host and score.")
    return dict(scores), landing.notices
