"""Run a job on this machine. The real launchers start the processes; this only supervises them."""
