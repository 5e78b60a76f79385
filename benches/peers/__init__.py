"""The peers that Hearth is measured against, each with two workers of one core.

Times cover a whole submission, as they do for Hearth. Spark's and Dask's rates leave out their start-up, which
flatters them.
"""
