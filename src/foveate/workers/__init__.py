"""Generates the missing answers: in this process, in a process for each device, or on a cluster."""
