"""The resident service: a scheduler and its workers in a process that outlives commands.

A client still reads the sources, makes the verdict and stores the run. It sends only jobs.
"""
