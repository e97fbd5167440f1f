"""Analyses of a test together with its results: score reports, the technical report and monitoring.

`sources.read_cohort` reads a response file, the server's export or a database into one `cohort.Cohort`. Only
a database, or a translation, requires the ``server`` extra.
"""
