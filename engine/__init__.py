"""The batch engine, the server, batch jobs and the command line."""
