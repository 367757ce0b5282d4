"""The public functions, one a command: check options, load, choose a method, run it.

Under MPI they are collective, and every process passes the same arguments.
"""
