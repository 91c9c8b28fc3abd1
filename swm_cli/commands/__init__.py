"""One thin module a command. Each imports its stage only when it runs, so that help is instant."""
