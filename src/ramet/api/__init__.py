"""The public interface for running teams and reading stored ones. Front ends reach a team only through it."""
