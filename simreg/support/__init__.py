"""What every folder uses and none owns: settings, messages, files and the processes of a run."""
