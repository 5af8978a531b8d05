"""The Streamlit shell around the pages."""
