"""The program that runs inside a sandbox, starts commands there, and terminates all of their descendants.

Setting up a sandbox costs several times as much as a short command, so one supervisor serves many commands:

    supervisor          unreachable by commands' signals; kills all descendants when the fork server exits
      fork server       confined; forks a subreaper for each channel that it receives
        subreaper       runs one command at a time, and adopts its orphans, so that daemons are also terminated
          command

Standard output is the control socket. It receives channels, each with an optional Landlock ruleset for its subreaper.
A channel receives commands, each with its three standard streams, and sends the status lines `started` or `failed
REASON`, `exited CODE` and `ended`. End of file on a channel terminates its command. End of file on the control socket,
which also occurs when ramet is killed, terminates all commands. A command whose writes are traced has a fourth
descriptor, a socket that delivers a seccomp filter and receives the filter's listener.

An isolated interpreter receives these modules from `bundle.py`. They can import only the standard library, and names
from each other.
"""
