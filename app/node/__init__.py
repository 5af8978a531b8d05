"""The commands for a GPU host, and the node package that carries them. All but `package` is Python 3.9."""
