"""Solving a batch case by case, where each case leaves only small components unobserved.

A plan for all the cases pays for the whole graph in each, and a plan for each takes a millisecond
to make. Here compiled code does both jobs in microseconds: `ordering` finds and orders a case's
components, `buckets` runs bucket elimination (Dechter 1999), and `solver` answers queries.
"""
