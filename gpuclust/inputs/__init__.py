"""Reading and checking what users pass.

containers → cells → arrays    any library's array or frame → numbers → rows of floats
dissimilarity                  rows, distances or a function, under a metric: the way in wherever there is a `metric`
placed                         the same on a backend
"""
