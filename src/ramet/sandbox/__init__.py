"""Runs commands under an access policy, with the confinement mechanism that the operating system provides.

`Sandbox` is the entry point. It builds a `SandboxPolicy` for each agent, and its `JobLauncher` starts commands as
`Job`s in supervisor processes that a backend confines.
"""
