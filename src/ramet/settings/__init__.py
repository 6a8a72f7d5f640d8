"""User configuration: settings files, instructions, roles, skills and project trust."""
