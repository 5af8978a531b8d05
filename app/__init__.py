"""Entry points: the command line, the Streamlit shell, and whatever acts on the outside world."""
