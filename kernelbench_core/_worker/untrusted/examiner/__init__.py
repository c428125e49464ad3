"""A worker's role in `profile` and `tune`: it calls a kernel, away from the judge.

It draws a task's inputs itself, or has a package's benchmarks make them. It gives no verdict. What
it reports explains a result, or chooses what the judge is to look at.
"""
