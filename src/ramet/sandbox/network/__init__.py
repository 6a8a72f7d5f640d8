"""The two exceptions to a sandbox without network access: a proxy to allowed hosts, and forwarded server ports."""
