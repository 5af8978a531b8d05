"""The script that Streamlit runs for each view."""

from gpuledger.app.web import server, shell

if __name__ == "__main__":
    shell.run(*server.served)
