"""A container backend of miniwdl, which runs each task's command as a job of one open run.

miniwdl imports this package whenever both are installed. Nothing here acts unless the backend is the chosen one.
"""
