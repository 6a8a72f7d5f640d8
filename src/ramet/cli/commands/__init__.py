"""The subcommands of `ramet`. `ramet.cli.app` imports each module on first use."""
