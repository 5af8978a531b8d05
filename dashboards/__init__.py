"""Pages and Plotly figures. No SQL lives here."""
